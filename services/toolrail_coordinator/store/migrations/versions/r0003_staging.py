"""Staging for the attempts and outcomes that are too large for Redis."""

from alembic import op

revision = "0003"
down_revision = "0002"

_STATEMENTS = (
    """
    CREATE UNLOGGED TABLE staged (
        tenant text NOT NULL,
        token bytea NOT NULL,                   -- the attempt
        payload bytea NOT NULL,                 -- a hash of the secret in its ticket
        place integer NOT NULL,
        chunk bytea NOT NULL,                   -- encrypted with that secret
        staged_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (tenant, token, payload, place)
    )""",
    "ALTER TABLE staged ALTER chunk SET STORAGE EXTERNAL",  # ciphertext does not compress
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
