"""What all of a coordinator's sessions share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolrail_coordinator.dispatch.dispatcher import Dispatcher
from toolrail_coordinator.model.models import Models
from toolrail_coordinator.sealing import Sealer
from toolrail_coordinator.signals import Signals
from toolrail_coordinator.store.breakers import Breakers
from toolrail_coordinator.store.catalogs import Catalogs
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.locks import Locks
from toolrail_coordinator.store.quotas import Quotas
from toolrail_coordinator.store.rates import Rates
from toolrail_coordinator.store.staging import Staging
from toolrail_coordinator.store.writer import Writer

if TYPE_CHECKING:
    from toolrail_coordinator.observing.metrics import Metrics


@dataclass(frozen=True)
class Parts:
    database: Database
    writer: Writer
    catalogs: Catalogs
    locks: Locks
    rates: Rates
    quotas: Quotas
    breakers: Breakers
    staging: Staging
    dispatcher: Dispatcher
    models: Models
    sealer: Sealer
    signals: Signals
    worker_wait_seconds: float
    metrics: "Metrics | None"
    is_tracing: bool
