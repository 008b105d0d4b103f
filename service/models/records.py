"""Named models and their versions, as they are stored and as the API shows them."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from fitd.errors import NotFoundError, suggest
from fitd.protocol.files import StoredFile
from fitd.protocol.online import ServedModel
from fitd.protocol.plan import Part
from fitd.protocol.training import Scores
from service.db.database import Row, Transaction
from service.db.pages import Page, paginate
from service.db.tables import model_aliases, model_versions, models

LATEST = "latest"
ID_PREFIX = "ver"

_VERSIONS = sa.select(*(column for column in model_versions.c if column.name != "preprocessing"))
_OF_MODEL = _VERSIONS.where(model_versions.c.model == sa.bindparam("name")).order_by(
    model_versions.c.version.desc()
)
_IS_ALIASED = (model_aliases.c.model == model_versions.c.model) & (
    model_aliases.c.version == model_versions.c.version
)
_BY_NUMBER = _OF_MODEL.where(model_versions.c.version == sa.bindparam("wanted"))
_BY_ALIAS = _OF_MODEL.where(_IS_ALIASED, model_aliases.c.alias == sa.bindparam("wanted"))
_NEWEST = _OF_MODEL.limit(1)


class VersionView(BaseModel):
    """One version of a named model."""

    name: str
    version: int
    job: str = Field(description="The job that trained it, which may have been deleted since.")
    scores: dict[Part, Scores]
    aliases: list[str]
    owner: str | None
    bytes: int = Field(description="The size of its bundle.")
    sha256: str = Field(description="The hash of its bundle.")
    created_at: datetime


class ModelView(BaseModel):
    """A named model."""

    name: str
    owner: str | None
    aliases: dict[str, int] = Field(description="The version that each alias points at.")
    versions: list[VersionView] = Field(description="The newest comes first.")
    created_at: datetime


def find(tx: Transaction, name: str) -> Row:
    if model := tx.first(sa.select(models).where(models.c.id == name)):
        return model
    raise NotFoundError(f"There is no model {name!r}. GET /v1/models lists them.")


def find_version(tx: Transaction, name: str, wanted: int | str) -> Row:
    """Return the version that has this number or alias."""
    query = _BY_NUMBER if isinstance(wanted, int) else _NEWEST if wanted == LATEST else _BY_ALIAS
    if version := tx.first(query, {"name": name, "wanted": wanted}):
        return version
    model = read_view(tx, name)
    if isinstance(wanted, str):
        raise NotFoundError(f"{name} has no alias {wanted!r}. {suggest(wanted, model.aliases)}")
    raise NotFoundError(f"{name} has no version {wanted}. Its latest is {model.aliases[LATEST]}.")


def is_version_id(model_id: str) -> bool:
    return model_id.startswith(f"{ID_PREFIX}_")


def find_version_by_id(tx: Transaction, version_id: str) -> Row:
    if version := tx.first(_VERSIONS.where(model_versions.c.id == version_id)):
        return version
    raise NotFoundError(
        "That version of the model has just been deleted. GET /v1/models lists them."
    )


def list_versions(tx: Transaction, name: str) -> list[Row]:
    """Return a model's versions, the newest first."""
    return list(tx.run(_OF_MODEL, {"name": name}))


def read_preprocessing(tx: Transaction, version_id: str) -> str:
    has_id = model_versions.c.id == find_version_by_id(tx, version_id).id
    return str(tx.scalar(sa.select(model_versions.c.preprocessing).where(has_id)))


def bundle_file(version: Row) -> StoredFile:
    return StoredFile.model_validate(version.bundle)


def to_served(version: Row) -> ServedModel:
    return ServedModel(
        id=version.id, bundle=version.bundle, plugin=version.plugin, pretrained=version.pretrained
    )


def list_aliased(tx: Transaction) -> list[ServedModel]:
    """Return the versions that have an alias: those with a given one, and then each latest."""
    columns, later = model_versions.c, model_versions.alias()
    is_superseded = (later.c.model == columns.model) & (later.c.version > columns.version)
    newest_first = _VERSIONS.order_by(columns.created_at.desc())
    conditions = sa.exists().where(_IS_ALIASED), ~sa.exists().where(is_superseded)
    rows = {row.id: row for one in conditions for row in tx.all(newest_first.where(one))}
    return [to_served(row) for row in rows.values()]


def to_view(tx: Transaction, model: Row) -> ModelView:
    versions = list_versions(tx, model.id)
    given = tx.all(sa.select(model_aliases).where(model_aliases.c.model == model.id))
    aliases = dict(sorted((row.alias, row.version) for row in given))
    aliases[LATEST] = versions[0].version
    views = [
        VersionView(
            name=model.id,
            version=row.version,
            job=row.job_id,
            scores=row.scores,
            aliases=[alias for alias, number in aliases.items() if number == row.version],
            owner=row.owner,
            bytes=row.bundle["bytes"],
            sha256=row.bundle["sha256"],
            created_at=row.created_at,
        )
        for row in versions
    ]
    return ModelView(
        name=model.id,
        owner=model.owner,
        aliases=aliases,
        versions=views,
        created_at=model.created_at,
    )


def read_view(tx: Transaction, name: str) -> ModelView:
    return to_view(tx, find(tx, name))


def read_version_view(tx: Transaction, name: str, wanted: int | str) -> VersionView:
    number = find_version(tx, name, wanted).version
    return next(view for view in read_view(tx, name).versions if view.version == number)


def list_models(tx: Transaction, limit: int, after: str | None, job: str | None) -> Page[ModelView]:
    of_job = sa.select(model_versions.c.model).where(model_versions.c.job_id == job)
    conditions = [models.c.id.in_(of_job)] if job else []
    return paginate(tx, models, lambda model: to_view(tx, model), limit, after, *conditions)
