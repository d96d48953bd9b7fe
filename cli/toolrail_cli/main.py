"""The `toolrail` command. Each command imports what it needs only when it runs."""

import atexit
import gc
import io
import sys

import typer

from toolrail.errors import ToolrailError
from toolrail_cli.commands import (
    archives,
    call,
    calls,
    catalog,
    files,
    keys,
    lint,
    models,
    private,
    quotas,
    replay,
    retention,
    services,
    sessions,
    stats,
)


def _group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


app = _group("Durable, isolated tool execution for LLM agents.")
for _command in (
    private.demo,
    private.run,
    private.dev,
    lint.lint,
    services.coordinator,
    services.worker,
    services.gateway,
    services.mcp,
    services.migrate,
    call.call,
    replay.replay,
    archives.fork,
    stats.stats,
):
    app.command()(_command)
app.command("eval")(replay.evaluate)

_models = _group("Serve a model with SGLang on Ray Serve. Its key is TOOLRAIL_MODEL_API_KEY.")
_models.callback(invoke_without_command=True)(models.models)
_models.command()(models.scale)
app.add_typer(_models, name="models", no_args_is_help=False)

_sessions = _group("Read, cancel, export, import and delete sessions.")
_sessions.command("list")(sessions.list_sessions)
_sessions.command()(sessions.show)
_sessions.command()(sessions.watch)
_sessions.command()(sessions.memory)
_sessions.command()(sessions.cancel)
_sessions.command()(archives.export)
_sessions.command("import")(archives.import_)
_sessions.command()(retention.delete)
_sessions.command()(retention.purge)
app.add_typer(_sessions, name="sessions")

_calls = _group("Find failed calls, read results, give feedback, and settle what needs a person.")
_calls.command("list")(calls.list_calls)
for _action in (
    calls.result,
    calls.pending,
    calls.resolve,
    calls.approve,
    calls.deny,
    calls.answer,
    calls.cancel,
    calls.feedback,
):
    _calls.command()(_action)
app.add_typer(_calls, name="calls")

_catalog = _group("Read what workers have published.")
_catalog.command("list")(catalog.list_catalog)
_catalog.command("diff")(catalog.diff_catalog)
app.add_typer(_catalog, name="catalog")

_files = _group("List and download the files that tools returned.")
_files.command("list")(files.list_files)
_files.command()(files.get)
app.add_typer(_files, name="files")

_keys = _group("Make, list and revoke API keys. It takes a key with the role admin.")
_keys.command()(keys.create)
_keys.command("list")(keys.list_keys)
_keys.command()(keys.revoke)
app.add_typer(_keys, name="keys")

_quotas = _group("Limit a tenant's runs and tokens.")
_quotas.command("set")(quotas.set_quota)
_quotas.command()(quotas.show)
app.add_typer(_quotas, name="quotas")


def main() -> None:
    atexit.register(gc.freeze)  # Python's last collections would be a quarter of a command's time
    if isinstance(sys.stdout, io.TextIOWrapper):  # as stderr does, where the locale is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="toolrail")
    except ToolrailError as error:
        from toolrail_cli.terminal import inert

        sys.exit(f"toolrail: {inert(' '.join(str(error).splitlines()))}")
