"""Finding the sessions that wait for a person, input with its own context, and sub-agents."""

from alembic import op

revision = "0002"
down_revision = "0001"

_STATEMENTS = (
    # While a call is pending: the number of the last event that asked, and the first expiry.
    "ALTER TABLE sessions ADD asked integer, ADD wake_at timestamptz",
    "UPDATE sessions SET asked = head WHERE status = 'waiting'",
    "CREATE INDEX sessions_asking ON sessions (tenant, id) WHERE asked IS NOT NULL",
    "CREATE INDEX sessions_to_wake ON sessions (wake_at) WHERE wake_at IS NOT NULL",
    # For a sub-agent's session: its parent, and the agent that a client started.
    "ALTER TABLE sessions ADD parent uuid, ADD root_agent text",
    "ALTER TABLE inbox ADD context bytea",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
