"""Every tenant's catalog: stored in Postgres, and cached here."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Sequence

from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import text

from toolrail.v1.catalog_pb2 import App, Holdup
from toolrail.v1.coordinator_pb2 import PublishCatalogRequest
from toolrail_coordinator.core.catalog import Catalog, CatalogError, Version, check_app
from toolrail_coordinator.core.toolbox import Toolbox
from toolrail_coordinator.patience import patiently
from toolrail_coordinator.store.database import Database, Row

LIVE_SECONDS = 6
"""How long after it last published a worker counts as alive."""

_PUBLISH = text("""
    WITH app AS (
        INSERT INTO apps (tenant, digest, name, body) VALUES (:tenant, :digest, :name, :body)
        ON CONFLICT (tenant, digest) DO UPDATE SET seen_at = now()
    ), forgotten AS (
        DELETE FROM workers WHERE live_until < now() - interval '1 hour' AND id <> :worker
    )
    INSERT INTO workers
    VALUES (:tenant, :worker, :digest, :queues, now() + make_interval(secs => :seconds), :holdups)
    ON CONFLICT (tenant, id) DO UPDATE
    SET app = excluded.app, live_until = excluded.live_until, holdups = excluded.holdups""")
_LEAVE = text("DELETE FROM workers WHERE tenant = :tenant AND id = :worker")
# Each version with a live worker, and of each app the version that had one last.
_VERSIONS = text("""
    SELECT apps.tenant, digest, published_at, workers.id AS worker, queues, holdups
    FROM (
        SELECT tenant, digest, published_at,
            rank() OVER (PARTITION BY tenant, name ORDER BY seen_at DESC) = 1 AS seen_last
        FROM apps
    ) apps
    LEFT JOIN workers ON workers.tenant = apps.tenant AND app = digest AND live_until > now()
    WHERE workers.id IS NOT NULL OR seen_last
    ORDER BY published_at, worker""")
_BODY = text("SELECT body FROM apps WHERE tenant = :tenant AND digest = :digest")


class Catalogs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._catalogs: dict[str, Catalog] = {}
        self._apps: dict[bytes, App] = {}
        self._rows: Sequence[Row] = ()
        self._refreshing = asyncio.Lock()

    def of(self, tenant: str) -> Catalog:
        return self._catalogs.get(tenant) or Catalog()

    def workers(self) -> set[str]:
        """The ids of all live workers."""
        return {row.worker for row in self._rows if row.worker}

    async def toolbox(self, tenant: str, agent: str) -> Toolbox:
        try:
            return self.of(tenant).toolbox(agent)
        except CatalogError:  # it may just have been published through another coordinator
            await self.refresh()
            return self.of(tenant).toolbox(agent)

    async def publish(self, tenant: str, request: PublishCatalogRequest) -> None:
        app, worker = request.app, request.worker
        if request.leaving:
            await self._database.execute(_LEAVE, tenant=tenant, worker=worker)
            await self.refresh()
            return
        if worker not in self.workers():  # its app's name depends on what others have published
            await self.refresh()
        app.name = self.of(tenant).name_for(app)
        body = app.SerializeToString(deterministic=True)
        digest = hashlib.sha256(body).digest()
        # A worker's app changes when one of its MCP servers lists other tools.
        is_new = not any(
            (row.tenant, row.worker, row.digest) == (tenant, worker, digest) for row in self._rows
        )
        if is_new:
            await patiently(check_app, app)
            await self.refresh()
        self.of(tenant).check_names_are_free(app)
        await self._database.execute(
            _PUBLISH,
            tenant=tenant,
            digest=digest,
            name=app.name,
            body=body,
            worker=worker,
            queues=list(request.queues),
            holdups=[each.SerializeToString() for each in request.holdups],
            seconds=LIVE_SECONDS,
        )
        if is_new:
            await self.refresh()

    async def refresh(self) -> None:
        async with self._refreshing:
            rows = await self._database.execute(_VERSIONS)
            if rows == self._rows:
                return
            apps: dict[bytes, App] = {}
            versions: defaultdict[str, dict[bytes, Version]] = defaultdict(dict)
            for tenant, digest, published_at, worker, queues, holdups in rows:
                if digest not in apps:
                    apps[digest] = self._apps.get(digest) or await self._fetch(tenant, digest)
                published = Timestamp(seconds=int(published_at.timestamp()))
                version = versions[tenant].setdefault(
                    digest, Version(apps[digest], {}, digest.hex()[:12], published)
                )
                if worker:
                    version.workers[worker] = queues
                    version.holdups[worker] = [Holdup.FromString(each) for each in holdups]
            self._catalogs = {tenant: Catalog(each.values()) for tenant, each in versions.items()}
            self._apps, self._rows = apps, rows

    async def _fetch(self, tenant: str, digest: bytes) -> App:
        rows = await self._database.execute(_BODY, tenant=tenant, digest=digest)
        return App.FromString(rows[0].body)
