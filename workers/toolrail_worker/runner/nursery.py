"""The process that imports the app and forks runners from it.

It has one thread and runs no tool, so forking is safe and it is always free to kill. It reports a
runner's death only once everything that the runner spawned is dead too.

Its arguments are APP COMMANDS_FD EVENTS_FD MEMORY_LIMIT LOG_FORMAT LOG_LEVEL.
"""

import asyncio
import faulthandler
import gc
import io
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import psutil

from toolrail.errors import DefinitionError, SetupError
from toolrail.logs import log_like
from toolrail.payloads import storable
from toolrail.resources import Resource
from toolrail.v1.runner_pb2 import Changing, Exit, FromNursery, FromRunner
from toolrail_worker.frames import FORK, Lane, frame
from toolrail_worker.runner import credentials, isolated, kernel, shared
from toolrail_worker.runner.app import App, load_app
from toolrail_worker.runner.needs import Needs, needs_in_a_worker
from toolrail_worker.runner.resources import Resources, open_resources
from toolrail_worker.runner.sources import report_imports, stand_by
from toolrail_worker.runner.tracing import export_the_apps_spans
from toolrail_worker.runner.watchful_loop import (
    BLOCKED_SECONDS,
    CONNECTOR_BLOCKED_SECONDS,
    WatchfulLoop,
)

_MEMORY_POLL_SECONDS = 0.1


@dataclass
class _Runner:
    number: int
    process: psutil.Process
    blame: kernel.Blame
    out_of_memory: bool = False


class _Nursery:
    def __init__(
        self,
        app: App,
        needs: list[Needs],
        commands: socket.socket,
        events: socket.socket,
        memory_limit: int,
    ) -> None:
        self._app = app
        self._needs = needs
        self._commands = commands
        self._events = events
        self._memory_limit = memory_limit
        self._runners: dict[int, _Runner] = {}
        self._spared = kernel.children()  # the app's own
        self._deaths, self._alarm = socket.socketpair()

    def serve(self) -> None:
        """Return when the worker has gone, however it went, with nothing left running."""
        self._alarm.setblocking(False)
        signal.set_wakeup_fd(self._alarm.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            with suppress(ConnectionError):
                while self._turn():
                    pass
        finally:
            kernel.kill_children(set())

    def _turn(self) -> bool:
        sockets = [self._commands, self._deaths]
        ready, _, _ = select.select(sockets, [], [], _MEMORY_POLL_SECONDS)
        if self._deaths in ready:
            self._deaths.recv(4096)
            self._reap()
        if self._commands in ready:
            data, fds, _, _ = socket.recv_fds(self._commands, FORK.size, 3)
            if not data:
                return False
            lane, needs, number = FORK.unpack(data)
            self._fork(number, self._needs[needs], fds, lane == Lane.SHARED)
        self._check_memory()
        return True

    def _fork(self, number: int, needs: Needs, fds: list[int], is_shared: bool) -> None:
        link, blame = socket.socket(fileno=fds[0]), kernel.Blame()
        link.set_inheritable(False)
        pid = os.fork()
        for standard, pipe in enumerate(fds[1:], 1):
            if not pid:
                os.dup2(pipe, standard)
            os.close(pipe)
        if pid:
            link.close()
            self._runners[pid] = _Runner(number, psutil.Process(pid), blame)
            return
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in (self._commands, self._events, self._deaths, self._alarm):
            inherited.close()
        _become_runner(self._app, needs, link, blame if is_shared else None)

    def _check_memory(self) -> None:
        for pid, runner in self._runners.items():
            with suppress(psutil.Error):
                if runner.process.memory_info().rss > self._memory_limit:
                    runner.out_of_memory = True
                    os.kill(pid, signal.SIGKILL)

    def _reap(self) -> None:
        exits = []
        with suppress(ChildProcessError):
            while (waited := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = waited
                if runner := self._runners.pop(pid, None):
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    on_loop, in_thread = runner.blame.read()
                    exit_ = Exit(
                        runner=runner.number,
                        status=os.waitstatus_to_exitcode(status),
                        out_of_memory=runner.out_of_memory,
                        on_loop=on_loop,
                        in_thread=in_thread,
                    )
                    exits.append(exit_)
        if exits:  # a live runner keeps its own orphans, so any other child is a dead one's
            self._spared |= kernel.kill_children(self._runners.keys() | self._spared)
        for exit_ in exits:
            self._events.sendall(frame(FromNursery(exit=exit_)))


def _become_runner(
    app: App, needs: Needs, link: socket.socket, blame: kernel.Blame | None
) -> NoReturn:
    status = 0
    try:
        os.setsid()
        kernel.die_with_parent()
        kernel.adopt_orphans()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        is_connector = any(mount.resource in needs for mount in app.mounts)
        patience = CONNECTOR_BLOCKED_SECONDS if is_connector else BLOCKED_SECONDS
        loop = WatchfulLoop(blame, patience) if blame else asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        with (
            suppress(ConnectionError),
            export_the_apps_spans(),
            _opened(needs, link, loop) as resources,
        ):
            if isinstance(loop, WatchfulLoop):
                shared.serve(link, app, resources, loop)
            else:
                app.follow(resources, lambda _: None)
                isolated.serve(link, app, resources, loop)
    except SetupError as error:
        link.sendall(frame(FromRunner(problem=storable(str(error)))))
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        os._exit(status)


@contextmanager
def _opened(
    needs: Needs, link: socket.socket, loop: asyncio.AbstractEventLoop
) -> Iterator[Resources]:
    """The worker hears of each resource first, so that it can name the one that kills us."""
    me = psutil.Process()
    before = me.memory_info().rss

    def announced() -> Iterator[Resource[Any]]:
        for resource in needs:
            link.sendall(frame(FromRunner(pid=me.pid, opening=resource.name)))
            yield resource

    with open_resources(loop, announced()) as resources:
        size = me.memory_info().rss
        greeting = FromRunner(pid=me.pid, resident_bytes=size, resource_bytes=max(size - before, 0))
        link.sendall(frame(greeting))
        yield resources


def _greeting(app: App, groups: dict[Needs, list[str]]) -> FromNursery:
    greeting = FromNursery(app=app.spec)
    changing: dict[Needs, Changing] = {
        (each.resource,): Changing(agents=each.agents, queue=each.connector.queue)
        for each in app.mounts
        if each.can_change
    }
    for number, (needs, tools) in enumerate(groups.items()):
        names = [each.name for each in needs]
        greeting.needs.add(
            number=number, resources=names, tools=tools, changing=changing.get(needs)
        )
    return greeting


def main() -> None:
    target, commands_fd, events_fd, memory_limit, *log_settings = sys.argv[1:]
    log_like("toolrail_worker", *log_settings)
    del sys.argv[1:]
    commands, events = socket.socket(fileno=int(commands_fd)), socket.socket(fileno=int(events_fd))
    commands.set_inheritable(False)
    events.set_inheritable(False)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a runner that is killed flushes nothing
        sys.stdout.reconfigure(line_buffering=True)
    faulthandler.enable()
    report_imports()
    kernel.die_with_parent()  # until `serve`, which has to outlive the worker to clean up
    stand_by()
    credentials.receive()
    try:
        with credentials.lent_to_exporters():  # an app may set up its own
            app = load_app(target)
    except DefinitionError as error:
        events.sendall(frame(FromNursery(problem=storable(str(error)))))
        return
    groups: dict[Needs, list[str]] = {(each.resource,): [] for each in app.mounts}
    for tool, needs in needs_in_a_worker(app.tools.values()).items():
        groups.setdefault(needs, []).append(tool)
    kernel.outlive_parent()
    kernel.adopt_orphans()
    events.sendall(frame(_greeting(app, groups)))
    sys.stdout.flush()
    gc.freeze()
    _Nursery(app, list(groups), commands, events, int(memory_limit)).serve()


if __name__ == "__main__":
    main()
    os._exit(0)  # without waiting for threads that the app started
