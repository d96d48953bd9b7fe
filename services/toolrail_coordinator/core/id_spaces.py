"""Which session ids a tenant may have.

Ids are unique across tenants, and an import brings ids of its own. Whether it keeps one must not
depend on the other tenants' sessions, or it would tell of them. So theirs are all UUIDs of version
8, and the default tenant, whose imports keep their ids, has every other version.
"""

DEFAULT_TENANT = "default"

_VERSION, _OTHERS = 14, "8"


def is_free_for(tenant: str, session_id: str) -> bool:
    """Whether no other tenant can have it."""
    return tenant == DEFAULT_TENANT and session_id[_VERSION] != _OTHERS


def in_space_of(tenant: str, uuid: str) -> str:
    version = "7" if tenant == DEFAULT_TENANT else _OTHERS
    return f"{uuid[:_VERSION]}{version}{uuid[_VERSION + 1 :]}"
