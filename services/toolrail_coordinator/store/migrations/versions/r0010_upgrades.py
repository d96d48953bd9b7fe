"""Which coordinators may use the schema and each session, and a way to notice a restore."""

from alembic import op

revision = "0010"
down_revision = "0009"

_STATEMENTS = (
    # A migration that earlier coordinators cannot run beside sets `oldest_code` to its revision.
    # It must renew `birthmark` too, as docs/operating.md shows, or it is taken for a restore.
    """
    CREATE TABLE toolrail_schema (
        oldest_code text NOT NULL,              -- the least `schema.REVISION` that may use it
        birthmark text NOT NULL                 -- the table's oid and this row's xmin
    )""",
    """
    CREATE FUNCTION birthmark() RETURNS text LANGUAGE sql AS $$
        SELECT 'toolrail_schema'::regclass::oid || '/' || pg_current_xact_id()::xid
    $$""",
    "INSERT INTO toolrail_schema VALUES ('0010', birthmark())",
    # The newest format of event that a coordinator has found in it and could not read.
    "ALTER TABLE sessions ADD format bigint NOT NULL DEFAULT 0",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.get_bind().exec_driver_sql(statement)
