"""Tenants' quotas, and the places that runs hold in them while they start."""

from alembic import op

revision = "0011"
down_revision = "0010"

_STATEMENTS = (
    """
    CREATE TABLE quotas (
        tenant text PRIMARY KEY,
        max_runs integer,
        max_tokens bigint,
        period text NOT NULL,                   -- day or month
        tokens bigint NOT NULL DEFAULT 0,       -- in the period that holds `counted_at`
        counted_at timestamptz NOT NULL DEFAULT now(),
        by_operator boolean NOT NULL
    )""",
    # For a run until it is committed, and for a trial, which never is.
    """
    CREATE TABLE places (
        id uuid PRIMARY KEY,
        session_id uuid NOT NULL,
        held_until timestamptz NOT NULL,
        tenant text NOT NULL
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000)""",
    """
    CREATE FUNCTION running_sessions(asker text) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
        SELECT id FROM sessions
        WHERE tenant = asker AND status = 'running' AND parent IS NULL AND NOT is_frozen
        UNION
        SELECT session_id FROM places WHERE tenant = asker AND held_until > now()
    $$""",
    # A function, so that it counts after it has the lock. Input that joins a run needs no room.
    """
    CREATE FUNCTION take_place(asker text, place uuid, wanted uuid, most integer, span integer)
    RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('toolrail quota ' || asker));
        IF (SELECT count(*) FROM running_sessions(asker) AS id WHERE id <> wanted) >= most THEN
            RETURN EXISTS (SELECT FROM sessions
                WHERE id = wanted AND tenant = asker AND status IN ('running', 'waiting'));
        END IF;
        DELETE FROM places WHERE tenant = asker AND held_until < now();
        INSERT INTO places VALUES (place, wanted, now() + make_interval(secs => span), asker);
        RETURN true;
    END $$""",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.get_bind().exec_driver_sql(statement)
