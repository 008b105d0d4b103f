"""Bringing a database up to today's schema."""

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from fitd import __version__
from fitd.errors import ConflictError
from service.storage.database import Database


def upgrade(database: Database) -> None:
    """All in one transaction, so that a crash leaves the old schema whole."""
    config = Config()
    config.set_main_option("script_location", "migrations:")
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.writing() as tx:
        found = MigrationContext.configure(tx.connection).get_current_revision()
        if found and found not in known:
            raise ConflictError(
                f"The database has schema {found!r}, which a newer fitd wrote. This is fitd "
                f"{__version__}, which knows schemas up to {max(known)!r}. Upgrade fitd."
            )
        config.attributes["connection"] = tx.connection
        command.upgrade(config, "head")
