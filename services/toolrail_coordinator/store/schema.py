"""Checking and migrating the database's schema."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, text

from toolrail.errors import SetupError
from toolrail_coordinator.store.database import Database, StoreError
from toolrail_coordinator.store.stats import catch_up

REVISION = "0009"
"""The newest migration. It is named here so that starting does not have to load Alembic."""

VERSION_TABLE = "toolrail_version"
_UNDEFINED_TABLE = "42P01"


async def check(database: Database) -> None:
    if (revision := await _revision(database)) != REVISION:
        problem = "is from an earlier Toolrail" if revision else "is not set up"
        raise SetupError(f"The database at {database.url} {problem}. Run `toolrail migrate`.")


async def migrate(url: str) -> bool:
    """Bring the schema up to date, and say whether that changed it."""
    database = Database(url, 1, timeout=None)
    try:
        if await _revision(database) == REVISION:
            return False
        engine = database.engine.execution_options(isolation_level="READ COMMITTED")
        async with engine.begin() as connection:
            await connection.run_sync(_upgrade)
        with suppress(StoreError):  # GetStats would do the rest
            await catch_up(database)
        return True
    finally:
        await database.close()


async def _revision(database: Database) -> str:
    try:
        rows = await database.execute(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    except (StoreError, ValueError) as error:
        if isinstance(error, StoreError) and error.sqlstate == _UNDEFINED_TABLE:
            return ""
        # A URL that does not parse is quoted in pieces, one of which may be the password.
        is_malformed = not isinstance(error, StoreError)
        cause = "the URL is malformed" if is_malformed else database.without_password(error)
        remedy = "Check that it is running there, and TOOLRAIL_DATABASE_URL."
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = "Check the name in TOOLRAIL_DATABASE_URL, and add sslrootcert=FILE for a CA."
        raise SetupError(f"Cannot use Postgres at {database.url}: {cause}. {remedy}") from error
    revision: str = rows[0][0] if rows else ""
    if revision > REVISION:
        raise SetupError(f"The database at {database.url} is from a newer Toolrail. Upgrade.")
    return revision


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from sqlalchemy.exc import DBAPIError

    config = Config(attributes={"connection": connection})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    try:
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('toolrail migrate'))"))
        command.upgrade(config, "head")
    except DBAPIError as error:
        raise SetupError(
            f"The migration failed and changed nothing: {StoreError(error)}. "
            "Give Toolrail a database of its own, which its user may create tables in."
        ) from error
