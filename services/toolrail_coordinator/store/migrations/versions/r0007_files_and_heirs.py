"""The bytes of files, and locks that pass from one attempt at a call to the next."""

from alembic import op

revision = "0007"
down_revision = "0006"

_STATEMENTS = (
    """
    CREATE TABLE files (
        tenant text NOT NULL,
        sha256 text NOT NULL,                   -- by which a session's log names it
        data bytea NOT NULL,
        stored_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (tenant, sha256)
    )""",
    "ALTER TABLE files ALTER data SET STORAGE EXTERNAL",  # so that a part can be read alone
    """
    CREATE FUNCTION inherit_locks(asker text, heir bytea, earlier bytea[], span double precision)
    RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('toolrail locks'));
        INSERT INTO locks (tenant, key, token, capacity, seconds, coordinator, held_until)
        SELECT tenant, key, heir, capacity, span, asker,
            clock_timestamp() + make_interval(secs => span)
        FROM locks WHERE token = ANY(earlier) AND held_until > clock_timestamp()
        ON CONFLICT DO NOTHING;
    END $$""",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
