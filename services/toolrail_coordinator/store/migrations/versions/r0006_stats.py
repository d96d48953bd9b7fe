"""A tally of each run, for stats, and the indexes that keep filtered listings quick."""

from alembic import op

revision = "0006"
down_revision = "0005"

_STATEMENTS = (
    """
    CREATE TABLE tallies (
        session_id uuid NOT NULL,
        began timestamptz NOT NULL,
        prompt_tokens bigint NOT NULL,
        completion_tokens bigint NOT NULL,
        cached_tokens bigint NOT NULL,
        run integer NOT NULL,                   -- its place in the session, from 1
        steps integer NOT NULL,
        bucket smallint,                        -- its duration
        tenant text NOT NULL,
        agent text COLLATE "C" NOT NULL,
        version text COLLATE "C" NOT NULL,
        status text COLLATE "C" NOT NULL,
        kinds text[] COLLATE "C" NOT NULL,      -- these three have an element for each call
        buckets smallint[] NOT NULL,
        sizes integer[] NOT NULL,
        PRIMARY KEY (session_id, run)
    )""",
    "CREATE INDEX tallies_by_time ON tallies (tenant, began)",
    # Every owner up to this fence tallied its runs. Sessions stored until now have none.
    "ALTER TABLE sessions ADD tallied bigint NOT NULL DEFAULT 0",
    "CREATE INDEX sessions_untallied ON sessions (id) WHERE tallied < fence AND owner IS NULL",
    "CREATE INDEX sessions_by_agent ON sessions (tenant, agent, id)",
    "CREATE INDEX sessions_by_status ON sessions (tenant, status, id)",
    "CREATE INDEX sessions_by_user ON sessions (tenant, end_user, id) WHERE end_user <> ''",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
