"""Sessions that were imported in the middle of a run."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("ALTER TABLE sessions ADD is_frozen boolean NOT NULL DEFAULT false")
