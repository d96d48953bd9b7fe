"""Finding the sessions that wait for a person, and input that brings its own context."""

from alembic import op

revision = "0002"
down_revision = "0001"

_STATEMENTS = (
    # While a call is pending: the number of the last event that asked, and the first expiry.
    "ALTER TABLE sessions ADD asked integer, ADD wake_at timestamptz",
    "UPDATE sessions SET asked = head WHERE status = 'waiting'",
    "CREATE INDEX sessions_asking ON sessions (tenant, id) WHERE asked IS NOT NULL",
    "CREATE INDEX sessions_to_wake ON sessions (wake_at) WHERE wake_at IS NOT NULL",
    "ALTER TABLE inbox ADD context bytea",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
