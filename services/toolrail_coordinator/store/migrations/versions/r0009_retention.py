"""Deleting sessions: which use each file, which are about to go, and what is kept of requests."""

from alembic import op

revision = "0009"
down_revision = "0008"

_STATEMENTS = (
    # A doomed session takes no more input, and any coordinator finishes deleting it.
    "ALTER TABLE sessions ADD is_doomed boolean NOT NULL DEFAULT false",
    "CREATE INDEX sessions_doomed ON sessions (tenant, id) WHERE is_doomed",
    "CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL",
    # A request's id outlives its session, so that a retry cannot bring that back.
    "ALTER TABLE start_requests ADD deleted_at timestamptz",
    "CREATE INDEX start_requests_by_session ON start_requests (session_id)",
    "CREATE INDEX tombstones ON start_requests (deleted_at) WHERE deleted_at IS NOT NULL",
    # If a file is deleted just as another session stores it, the foreign key fails one of the two.
    """
    CREATE TABLE file_uses (
        session_id uuid NOT NULL,
        tenant text NOT NULL,
        sha256 text NOT NULL,
        PRIMARY KEY (session_id, sha256),
        FOREIGN KEY (tenant, sha256) REFERENCES files
    )""",
    "CREATE INDEX file_uses_by_file ON file_uses (tenant, sha256)",
    """
    INSERT INTO file_uses
    SELECT DISTINCT session_id, tenant, sha256
    FROM files JOIN events USING (tenant)
    WHERE kind IN ('call_ended', 'run_started') AND sha256 IN (
        SELECT proto_text(proto_bytes(file.bytes, 5))
        FROM proto_fields(coalesce(proto_bytes(body, 9, 2), proto_bytes(body, 3, 9)), 20) file)
    """,
    """
    CREATE FUNCTION families(asker text, roots uuid[]) RETURNS TABLE (root uuid, id uuid)
    LANGUAGE sql STABLE ROWS 200 AS $$
        WITH RECURSIVE member AS (
            SELECT id AS root, id, tenant FROM sessions WHERE id = ANY(roots)
            UNION
            SELECT root, child.id, child.tenant
            FROM member JOIN sessions child
                ON child.parent = member.id AND child.tenant = member.tenant
        )
        SELECT root, id FROM member WHERE tenant = asker
    $$""",
    # A function, so that it runs to its end even if its caller is paused, and so that each of its
    # statements sees what was committed while the first one waited for its locks. Every statement
    # that adds a session's rows also locks the session's own, so none can follow this.
    """
    CREATE FUNCTION delete_sessions(asker text, roots uuid[], cutoff timestamptz)
    RETURNS TABLE (session_id uuid, event_count integer) LANGUAGE plpgsql AS $$
    #variable_conflict use_column
    DECLARE
        members uuid[];
        resting uuid[];
        hashes text[];
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('toolrail delete ' || asker));
        members := ARRAY(SELECT id FROM families(asker, roots));
        resting := ARRAY(
            SELECT id FROM sessions
            WHERE id = ANY(members) AND owner IS NULL AND updated_at < cutoff
                AND (is_frozen OR status NOT IN ('running', 'waiting'))
            FOR UPDATE SKIP LOCKED);
        members := ARRAY(
            SELECT unnest(array_agg(id)) FROM families(asker, roots)
            GROUP BY root HAVING bool_and(id = ANY(resting)));

        IF EXISTS (SELECT FROM staged WHERE tenant = asker) THEN
            DELETE FROM staged WHERE tenant = asker AND EXISTS (
                SELECT FROM events
                WHERE session_id = ANY(members) AND kind IN ('attempt_sent', 'hook_sent')
                    AND position(token IN body) > 0);
        END IF;
        DELETE FROM events WHERE session_id = ANY(members);
        DELETE FROM inbox WHERE session_id = ANY(members);
        DELETE FROM tallies WHERE session_id = ANY(members);

        hashes := ARRAY(SELECT sha256 FROM file_uses WHERE session_id = ANY(members));
        DELETE FROM file_uses WHERE session_id = ANY(members);
        DELETE FROM files WHERE tenant = asker AND sha256 = ANY(hashes) AND NOT EXISTS (
            SELECT FROM file_uses used WHERE (used.tenant, used.sha256) = (asker, files.sha256));

        DELETE FROM start_requests
        WHERE session_id = ANY(members) AND digest = '' AND starts_with(id, 'conversation ');
        UPDATE start_requests SET digest = '', deleted_at = now() WHERE session_id = ANY(members);
        INSERT INTO start_requests (tenant, id, digest, session_id, run_id, deleted_at)
        SELECT asker, member, '', member, member, now() FROM unnest(members) AS member
        WHERE NOT EXISTS (SELECT FROM start_requests WHERE session_id = member AND tenant = asker)
        ON CONFLICT DO NOTHING;

        RETURN QUERY DELETE FROM sessions WHERE id = ANY(members) RETURNING id, head;
    END $$""",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.get_bind().exec_driver_sql(statement)
