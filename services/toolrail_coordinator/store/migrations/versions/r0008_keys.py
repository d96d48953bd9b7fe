"""API keys."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE keys (
            id text COLLATE "C" PRIMARY KEY,
            digest bytea NOT NULL,              -- the SHA-256 of a secret with 256 random bits
            tenant text NOT NULL,
            roles text[] NOT NULL,
            name text NOT NULL,
            creator text NOT NULL,
            created_at timestamptz NOT NULL DEFAULT now(),
            revoked_at timestamptz
        )""")
