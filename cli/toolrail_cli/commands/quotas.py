"""Setting and showing a tenant's quota."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolrail_cli.commands import options

if TYPE_CHECKING:
    from toolrail.v1.quota_pb2 import Quota

Tenant = Annotated[str, typer.Option(help="The tenant.", show_default="your key's")]


def set_quota(
    tenant: Tenant = "",
    runs: Annotated[int | None, typer.Option(help="Runs that may be running at once.")] = None,
    tokens: Annotated[int | None, typer.Option(help="Tokens that a period may take.")] = None,
    per: Annotated[str, typer.Option(help="The period: day or month.", show_default="day")] = "",
    clear: Annotated[bool, typer.Option("--clear", help="Remove the limits not given.")] = False,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Change a tenant's quota. What is not given stays as it is."""
    from toolrail_cli.connecting import ask

    quota = ask(
        address,
        data_dir,
        lambda client: client.set_quota(
            tenant=tenant, runs=runs, tokens=tokens, per=per, clear=clear
        ),
    )
    _print(quota, as_json=json)


def show(
    tenant: Tenant = "",
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Show a tenant's quota, and how much of it is in use."""
    from toolrail_cli.connecting import ask

    _print(ask(address, data_dir, lambda client: client.get_quota(tenant=tenant)), as_json=json)


def _print(quota: "Quota", *, as_json: bool) -> None:
    from toolrail_cli.terminal import out, print_json

    max_runs = quota.max_runs if quota.HasField("max_runs") else None
    max_tokens = quota.max_tokens if quota.HasField("max_tokens") else None
    if as_json:
        limits = {"max_runs": max_runs, "max_tokens": max_tokens, "period": quota.period}
        use = {"runs": quota.runs, "tokens": quota.tokens}
        print_json(
            {"tenant": quota.tenant, **limits, **use, "renews": quota.renew_time.ToJsonString()}
        )
        return
    runs = "no limit" if max_runs is None else f"{quota.runs:,} of {max_runs:,}"
    tokens = (
        "no limit"
        if max_tokens is None
        else f"{quota.tokens:,} of {max_tokens:,} this {quota.period}"
    )
    out.print(f"Tenant {quota.tenant}. Runs: {runs}. Tokens: {tokens}.")
