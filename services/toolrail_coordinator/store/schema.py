"""Checking and migrating the database's schema.

A coordinator needs its own revision or a later one. A later one says which code is too old for it,
so a migration that only adds stops no coordinator, whether running or starting.
"""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, NullPool, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from toolrail.errors import SetupError
from toolrail_coordinator.store.database import Database, StoreError
from toolrail_coordinator.store.restores import notice_restore
from toolrail_coordinator.store.stats import catch_up

REVISION = "0011"
"""The newest migration. It is named here so that starting does not have to load Alembic."""

VERSION_TABLE = "toolrail_version"
_UNDEFINED_TABLE = "42P01"
_IN_THE_WAY = ("55P03", "40P01")
"""A lock was not given in time, or was part of a deadlock."""
_TRIES = 60

logger = logging.getLogger(__name__)


async def check(database: Database) -> None:
    if (revision := await _revision(database)) < REVISION:
        problem = "is from an earlier Toolrail" if revision else "is not set up"
        raise SetupError(f"The database at {database.url} {problem}. Run `toolrail migrate`.")


async def check_not_too_old(database: Database) -> None:
    rows = await database.execute(text("SELECT oldest_code FROM toolrail_schema"))
    if rows and rows[0].oldest_code > REVISION:
        raise SetupError(
            f"This Toolrail is too old for the database at {database.url}, which is from a newer "
            f"Toolrail: it knows revision {REVISION}, and the schema needs one that knows "
            f"{rows[0].oldest_code}. Upgrade."
        )


async def migrate(url: str, *, is_restored: bool = False) -> bool:
    """Bring the schema up to date, and say whether that changed it. Any number may run at once."""
    database = Database(url, 1, timeout=None)
    try:
        is_changed = await _revision(database) < REVISION and await _upgrade_in_turn(database)
        if is_restored:
            await notice_restore(database, is_known=True)
        if is_changed:
            with suppress(StoreError):  # GetStats would do the rest
                await catch_up(database)
        return is_changed
    finally:
        await database.close()


async def _upgrade_in_turn(database: Database) -> bool:
    """Coordinators queue behind a migration that waits for a table, so it never waits long."""
    # asyncpg reads libpq's URLs (sslmode, a socket's folder); SQLAlchemy's own parser does not.
    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=database.connect,
        isolation_level="READ COMMITTED",
        poolclass=NullPool,
        hide_parameters=True,
    )
    for _ in range(_TRIES):
        try:
            async with engine.begin() as connection:
                return await connection.run_sync(_upgrade)
        except DBAPIError as error:
            if (cause := StoreError(error)).sqlstate not in _IN_THE_WAY:
                raise SetupError(
                    f"The migration failed and changed nothing: {cause}. "
                    "Give Toolrail a database of its own, which its user may create tables in."
                ) from error
        logger.warning("A table is in use, so the migration will try again.")
        await asyncio.sleep(2)
    raise SetupError(
        "The migration changed nothing, because a table stayed in use. "
        "Run it again when any backup or long transaction has ended."
    )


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
        await check_not_too_old(database)
    return revision


def _upgrade(connection: Connection) -> bool:
    from alembic import command
    from alembic.config import Config
    from alembic.runtime.migration import MigrationContext

    connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('toolrail migrate'))"))
    connection.execute(text("SET LOCAL lock_timeout = '1s'"))
    found = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    if (found.get_current_revision() or "") >= REVISION:  # another has just done it
        return False
    config = Config(attributes={"connection": connection})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(config, "head")
    return True
