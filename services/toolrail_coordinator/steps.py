"""Asking the model for a step's reply, and starting its reads while it is still writing."""

import asyncio
import logging
import random
import time
from contextlib import suppress

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import choice
from toolrail_coordinator.core.asking import diagnose
from toolrail_coordinator.core.budget import Budget, budget_for
from toolrail_coordinator.core.effort import CostlyError, briefly
from toolrail_coordinator.core.replies import ModelError, Reply
from toolrail_coordinator.core.validation import read_reply, review_call
from toolrail_coordinator.in_view import InView
from toolrail_coordinator.observing.spans import chat_traceparent
from toolrail_coordinator.patience import patiently
from toolrail_coordinator.signals import Draft
from toolrail_coordinator.store.log import Log
from toolrail_coordinator.surroundings import Surroundings
from toolrail_coordinator.window import Window

_EARLY_START_SECONDS = 0.02
"""A reply that takes less than this is not worth breaking its calls' one message up for."""

logger = logging.getLogger(__name__)


class Steps:
    def __init__(self, surroundings: Surroundings, log: Log, in_view: InView) -> None:
        self._surroundings = surroundings
        self._log = log
        self._attempts = surroundings.attempts
        self._in_view = in_view
        self._budget: Budget | None = None
        self._last_request = 0
        self.draft: Draft | None = None

    async def ask_model(self, after_seconds: float, use_fallback: bool) -> None:
        log = self._log
        if after_seconds:
            await asyncio.sleep(after_seconds * random.uniform(1, 1.2))
        await log.commit(self._last_request)  # never more than a step ahead of Postgres
        try:
            self._in_view.pin()
            replied = await self._read(await self._request(use_fallback))
        except ModelError as error:
            self._attempts.discard_early()
            error.failed.of_fallback = use_fallback
            logger.warning("%s.", diagnose(log.session, self._budget, error.failed))
            log.append(pb.Event(model_failed=error.failed))
            return
        choice.enforce(log.session, replied)
        log.append(pb.Event(model_replied=replied))
        self._attempts.keep_early()

    async def check_answer(self, answer: str) -> None:
        log, agent = self._log, self._log.session.agent
        for name in (agent.model, agent.fallback_model or agent.model):
            try:
                checked = await Window(log, await self._surroundings.model(name)).check(answer)
                break
            except ModelError as error:
                checked = pb.AnswerChecked(failure=error.failed.message)
        log.append(pb.Event(answer_checked=checked))

    async def _read(self, reply: Reply) -> pb.ModelReplied:
        session = self._log.session
        replied = await patiently(read_reply, session, reply)
        unseen = [call.name for call in replied.calls if call.name not in session.tools]
        if unseen and self._in_view.add(unseen):  # the agent has it, though it was not shown
            return await patiently(read_reply, session, reply)
        return replied

    async def _request(self, use_fallback: bool) -> Reply:
        log, session, agent = self._log, self._log.session, self._log.session.agent
        model = await self._surroundings.model(
            agent.fallback_model if use_fallback else agent.model
        )
        self._in_view.thin_out(budget_for(session, model.context))
        self._budget = await Window(log, model).make_room(self._in_view.name_for_reader())
        shows_tools = bool(session.tools) and not choice.is_tool_free(session)
        request = pb.ModelRequested(
            settings=model.settings_for(session, log.lease.tenant, self._budget.reply),
            constrained=shows_tools and model.can_constrain and not session.grammar_failed,
            without_tools=not shows_tools,
        )
        request.digest = session.prompt.request_digest(request)
        log.append(pb.Event(model_requested=request))
        log.hurry()  # the commit overlaps the model's work, and watchers see no delta before it
        self._last_request = session.head

        reply = Reply()
        self.draft = Draft(session.head, reply.text.pieces)
        asked_at, opened = time.monotonic(), 0

        def on_progress() -> None:
            nonlocal opened
            if reply.text.pieces:
                self._surroundings.on_transient()
            if len(reply.calls) > opened and time.monotonic() - asked_at > _EARLY_START_SECONDS:
                opened = len(reply.calls)
                with suppress(CostlyError):  # the rest start when the reply has been read
                    briefly(self._start_early, reply)

        body = session.prompt.body(request)
        await model.complete(body, session, chat_traceparent(session.run), reply, on_progress)
        return reply

    def _start_early(self, reply: Reply) -> None:
        """Only a call with another after it is known to be whole."""
        session = self._log.session
        if reply.finish_reason or choice.is_tool_free(session) or choice.owed_call(session):
            return
        for place in range(self._attempts.started_early, len(reply.calls) - 1):
            made = review_call(session, reply.calls[place], place)
            if not self._attempts.start_early(made):
                return
