"""Making, listing and revoking API keys."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolrail_cli.commands import options

if TYPE_CHECKING:
    from toolrail.client import AsyncClient
    from toolrail.v1.key_pb2 import Key


def create(
    roles: Annotated[
        list[str],
        typer.Option("--role", help="run, read, approve, worker or admin. Repeat it for several."),
    ],
    tenant: Annotated[str, typer.Option(help="Its tenant.", show_default="your key's")] = "",
    name: Annotated[str, typer.Option(help="What it is for.")] = "",
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Make a key, and print it. It cannot be shown again."""
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import err, print_json

    wanted = " ".join(roles).replace(",", " ").split()
    made = ask(
        address, data_dir, lambda client: client.create_key(*wanted, tenant=tenant, name=name)
    )
    if json:
        print_json(_document(made.key) | {"key": made.secret})
        return
    err.print(f"Made {_described(made.key)}. Keep it now: it cannot be shown again.", style="dim")
    print(made.secret)


def list_keys(
    tenant: Annotated[str, typer.Option(help="Only this tenant's.")] = "",
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """List the keys that yours manages, oldest first."""
    from toolrail_cli.connecting import ask
    from toolrail_cli.listing import print_table
    from toolrail_cli.terminal import print_json

    async def fetch(client: "AsyncClient") -> list["Key"]:
        return [each async for each in client.list_keys(tenant=tenant)]

    keys = sorted(ask(address, data_dir, fetch), key=lambda key: key.create_time.ToNanoseconds())
    if json:
        print_json([_document(each) for each in keys])
    else:
        print_table(["ID", "TENANT", "ROLES", "CREATED", "REVOKED", "NAME"], map(_row, keys))


def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id.")],
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Revoke a key for good, and end the requests that it has open."""
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import out, print_json

    key = ask(address, data_dir, lambda client: client.revoke_key(key_id))
    if json:
        print_json(_document(key))
    else:
        out.print(f"Revoked {_described(key)}.")


def _described(key: "Key") -> str:
    return f"key {key.id} of tenant {key.tenant} ({', '.join(key.roles)})"


def _row(key: "Key") -> list[str]:
    created, revoked = (
        f"{each.ToDatetime():%Y-%m-%d %H:%M} UTC" if each.seconds else ""
        for each in (key.create_time, key.revoke_time)
    )
    return [key.id, key.tenant, ",".join(key.roles), created, revoked, key.name]


def _document(key: "Key") -> dict[str, object]:
    return {
        "id": key.id,
        "tenant": key.tenant,
        "roles": list(key.roles),
        "name": key.name,
        "creator": key.creator,
        "created": key.create_time.ToJsonString(),
        "revoked": key.revoke_time.ToJsonString() if key.HasField("revoke_time") else None,
    }
