"""The tools that a live worker cannot run yet."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE workers ADD holdups bytea[] NOT NULL DEFAULT '{}'")  # each a Holdup
