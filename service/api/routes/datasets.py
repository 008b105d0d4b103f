"""The routes that upload, import, list and delete datasets."""

from fastapi import Request, Response

from fitd.errors import InvalidInputError
from service.api import uploads
from service.api.bodies import stream_body
from service.api.imports import parse_import
from service.api.parameters import (
    After,
    KeyHeader,
    Limit,
    ServiceDep,
    UserDep,
    Wait,
    public_router,
)
from service.datasets import intake, records
from service.datasets.profile import ReadOptions
from service.datasets.records import DatasetView
from service.db.pages import Page

router = public_router("datasets")

_BYTES = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "required": ["file"],
    "properties": {
        "file": {"type": "array", "items": _BYTES},
        "name": {"type": "string"},
        **ReadOptions.model_json_schema()["properties"],
    },
}
_BODY = {
    "multipart/form-data": {"schema": _FORM},
    "application/octet-stream": {"schema": _BYTES},
    "application/json": {
        "schema": {"$ref": "#/components/schemas/DatasetImport"},
        "example": {"from": "s3://my-bucket/sales/*.parquet", "name": "sales"},
    },
}


@router.post(
    "/datasets",
    status_code=201,
    responses={202: {"model": DatasetView, "description": "The file is still being read."}},
    openapi_extra={"requestBody": {"required": True, "content": _BODY}},
)
async def upload_dataset(
    request: Request,
    response: Response,
    service: ServiceDep,
    caller: UserDep,
    idempotency_key: KeyHeader = None,
) -> DatasetView:
    """Upload a dataset, as a multipart form or as the raw bytes of one file, or import one.

    With raw bytes, give `filename`, `name` and any options for reading the file in the query.
    JSON with the key `from` imports files from under the `import_roots` of the catalog.
    """
    with service.files.scratch() as folder:
        body = stream_body(request, "upload_bytes")
        form = await uploads.receive(request, body, folder)
        if wanted := await service.compute(parse_import, request, form, service.limits):
            urls, name, options = wanted.url_list(), _check_name(wanted.name), wanted.read_options()
            dataset = await intake.accept_import(
                service, caller, idempotency_key, urls, name, options
            )
        else:
            options, others = form.parse_options(("name", "filename"))
            files, name = form.files, _check_name(others.get("name"))
            dataset = await intake.accept(service, caller, idempotency_key, files, name, options)
    response.headers["Location"] = f"/v1/datasets/{dataset.id}"
    response.status_code = 202 if dataset.status == "processing" else 201
    return dataset


def _check_name(name: str | None) -> str | None:
    if name and (len(name) > 200 or not name.isprintable()):
        raise InvalidInputError("A name is up to 200 printable characters.", pointer="/name")
    return name or None


@router.get("/datasets")
async def list_datasets(
    service: ServiceDep, limit: Limit = 50, after: After = None, name: str | None = None
) -> Page[DatasetView]:
    """List the datasets, newest first. The built-in ones come last."""
    return await service.db.read(records.list_datasets, limit, after, name)


@router.get("/datasets/{dataset_id}")
async def get_dataset(dataset_id: str, service: ServiceDep, wait: Wait = 0) -> DatasetView:
    """Get a dataset by its id, or the newest upload with a name."""
    return await intake.wait(service, dataset_id, wait)


@router.delete("/datasets/{dataset_id}", status_code=204)
async def delete_dataset(dataset_id: str, service: ServiceDep, caller: UserDep) -> None:
    """Delete a dataset. The jobs that were trained on it keep their models."""
    await intake.delete(service, caller, dataset_id)
