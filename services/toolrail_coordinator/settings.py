"""What a coordinator is started with."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from toolrail.errors import SetupError
from toolrail.roles import Role
from toolrail.v1.key_pb2 import Key
from toolrail_coordinator.core.id_spaces import DEFAULT_TENANT

DEFAULT_MODEL = "default"
NO_MODEL = "none"
"""The URL with which a coordinator serves only tools."""

_OPERATOR = Key(id="TOOLRAIL_API_KEY", tenant=DEFAULT_TENANT, roles=[Role.ADMIN], is_operator=True)
_WORKER = Key(id="TOOLRAIL_WORKER_KEY", tenant=DEFAULT_TENANT, roles=[Role.WORKER])
GIVEN_KEYS = (_OPERATOR.id, _WORKER.id)
"""A key that is a setting has its variable's name as its id."""


def given_keys(*administrators: str, worker: str = "") -> dict[str, Key]:
    if worker in administrators:
        raise SetupError(
            "TOOLRAIL_WORKER_KEY is the same as TOOLRAIL_API_KEY, so workers would hold the "
            "administrator's key. Make another with `openssl rand -hex 32`."
        )
    return dict.fromkeys(administrators, _OPERATOR) | ({worker: _WORKER} if worker else {})


@dataclass(frozen=True)
class ModelSettings:
    url: str = field(repr=False)
    name: str | None = None
    api_key: str | None = field(default=None, repr=False)
    context: int | None = None
    stall_seconds: float = 120
    ca: str | None = None
    """A file of the authorities to trust, in place of the system's."""
    variables: str = "TOOLRAIL_MODEL"
    """How the names of its variables begin, for messages."""
    name_variable: str = "TOOLRAIL_MODEL"


def named_models(default: ModelSettings) -> dict[str, ModelSettings]:
    """The default, and each model that TOOLRAIL_MODELS lists, from the variables with its name."""
    default = replace(default, ca=os.getenv("TOOLRAIL_MODEL_CA"))
    models = {} if default.url == NO_MODEL else {DEFAULT_MODEL: default}
    for name in os.getenv("TOOLRAIL_MODELS", "").replace(",", " ").split():
        prefix = f"TOOLRAIL_MODELS_{name.upper().replace('-', '_').replace('.', '_')}"
        url, context = os.getenv(f"{prefix}_URL"), os.getenv(f"{prefix}_CONTEXT", "")
        if not url:
            raise SetupError(f"TOOLRAIL_MODELS lists {name!r}. Set {prefix}_URL to its server.")
        if context and not context.isdecimal():
            raise SetupError(f"{prefix}_CONTEXT must be a number of tokens.")
        models[name] = ModelSettings(
            url=url,
            name=os.getenv(f"{prefix}_MODEL"),
            api_key=os.getenv(f"{prefix}_API_KEY"),
            context=int(context) if context else None,
            stall_seconds=default.stall_seconds,
            ca=os.getenv(f"{prefix}_CA"),
            variables=prefix,
            name_variable=f"{prefix}_MODEL",
        )
    return models


@dataclass(frozen=True, repr=False)
class Settings:
    database_url: str
    redis_url: str
    models: Mapping[str, ModelSettings]
    keys: Mapping[str, Key]
    """The keys that are not in the database, by their secrets."""
    secret: str
    """What the key that encrypts context values is made from."""
    max_runs: int = 4096
    max_streams: int = 10_000
    admission_seconds: float = 5
    worker_wait_seconds: float = 60
    retention_days: float | None = None
