"""Runs that start at a steady rate, each with a watcher."""

import asyncio
import itertools
import time
from contextlib import aclosing

from tests.rig.model import call, script

_STEP = ["read"] * 16 + ["isolated_read", "refuse", "shared_write", "write"]
_STEPS = 2
_MOST_AT_ONCE = 40


class Load:
    def __init__(self, fleet, rate):
        self.calls = 0
        self._model, self._rate = fleet.model, rate
        self._clients = [fleet.client(each) for each in fleet.coordinators]
        self._room = asyncio.Semaphore(_MOST_AT_ONCE)
        self._to_continue = []

    async def run(self, seconds):
        began, between = time.monotonic(), len(_STEP) * _STEPS / self._rate
        async with asyncio.TaskGroup() as group:
            for number in itertools.count():
                await asyncio.sleep(began + number * between - time.monotonic())
                await self._room.acquire()
                if time.monotonic() - began >= seconds:
                    return
                group.create_task(self._one_run(number))

    async def _one_run(self, number):
        """Some continue a session, some wait for a person, and some lose their watcher early."""
        steps = [
            [call(name, label=f"{number}.{step}.{at}") for at, name in enumerate(_STEP)]
            for step in range(_STEPS)
        ]
        if is_guarded := number % 20 == 0:
            steps.append([call("guarded_write", label=str(number))])
        session_id = self._to_continue.pop() if self._to_continue else None
        client, watcher = self._clients[number % 2], self._clients[number // 2 % 2]
        run = await client.start("agent", script(*steps, text="Done."), session_id=session_id)
        async with aclosing(watcher.watch(run.session_id)) as events:
            async for _ in events:
                if number % 5 == 0:
                    break
        run = await client.wait(run.session_id)
        if is_guarded:
            await watcher.approve(run.pending[0], by="soak")
            run = await client.wait(run.session_id)

        assert run.status == "completed", run
        for each in run.calls:
            assert each.error == ("no_such_label" if each.name == "refuse" else None), each
        if number % 3 == 0:
            self._to_continue.append(run.session_id)
        self._model.requests.pop(run.session_id, None)
        self._model.headers.pop(run.session_id, None)
        self.calls += len(run.calls)
        self._room.release()
