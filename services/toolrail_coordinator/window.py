"""Fitting a session into its model's context, and asking the model about the session."""

import logging

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import asides, built_ins, compaction
from toolrail_coordinator.core.budget import Budget, budget_for, is_full
from toolrail_coordinator.core.pinning import show_tools
from toolrail_coordinator.core.prompt import aside
from toolrail_coordinator.core.replies import ModelError, Reply
from toolrail_coordinator.observing.spans import aside_span
from toolrail_coordinator.store.log import Log
from toolrail_coordinator.surroundings import Model

_SUMMARY_TRIES = 3

logger = logging.getLogger(__name__)


class Window:
    def __init__(self, log: Log, model: Model) -> None:
        self._log, self._session, self._model = log, log.session, model

    async def make_room(self, reader: str) -> Budget:
        """Clip, mask and summarise as needed. `reader` is the name that `read_result` would get."""
        session, reader = self._session, self._session.reader or reader
        budget = self._budget()
        if clipped := compaction.clip(session, budget, reader):
            self._log.append(clipped)
            budget = self._offer(reader)
        if not is_full(session, budget):
            return budget

        budget = self._offer(reader)
        if not (masked := compaction.mask(session, budget, reader)):
            if summary := compaction.to_summarise(session, budget):
                await self._summarise(summary, budget)
            masked = compaction.mask(session, budget, reader, insist=True)
        if masked:
            self._log.append(masked)
        return budget

    async def check(self, answer: str) -> pb.AnswerChecked:
        budget = self._budget()
        text = asides.to_check(self._session.prompt.messages, answer, budget)
        reply = await self._ask(asides.CHECK, text, min(asides.CHECK_TOKENS, budget.reply))
        checked = asides.verdict(str(reply.text))
        checked.usage.CopyFrom(reply.usage)
        return checked

    def _budget(self) -> Budget:
        return budget_for(self._session, self._model.context)

    def _offer(self, reader: str) -> Budget:
        """The model gets `read_result` when it first has a use for it. Gives what is then left."""
        if self._session.calls and not self._session.reader:
            self._log.append(pb.Event(tools_added=show_tools([built_ins.read_result(reader)])))
        return self._budget()

    async def _summarise(self, summary: pb.HistorySummarised, budget: Budget) -> None:
        session, tokens = self._session, compaction.summary_tokens(budget)
        messages, text = session.prompt.messages[: summary.messages], ""
        try:
            transcript = asides.material(messages, budget)
            reply = await self._ask(
                asides.SUMMARISE, transcript, min(tokens * 2 // 3, budget.reply)
            )
            text = asides.shortened(
                asides.said(str(reply.text)), reply.usage.completion_tokens, tokens
            )
            summary.usage.CopyFrom(reply.usage)
            summary.failure = "" if text else "The reply was empty."
        except ModelError as error:
            if error.failed.transient and len(session.run.model_failures) + 1 < _SUMMARY_TRIES:
                raise
            summary.failure = error.failed.message
        if summary.failure:
            logger.warning("The model wrote no summary, so extracts stand in for one.")
        summary.text = asides.summary_note(
            text or asides.transcript(messages, tokens),
            session.reader,
        )
        summary.result_tokens = budget.result
        self._log.append(pb.Event(history_summarised=summary))

    async def _ask(self, instructions: str, text: str, tokens: int) -> Reply:
        session, reply = self._session, Reply()
        settings = self._model.settings_for(session, self._log.lease.tenant, tokens, is_aside=True)
        body = aside(instructions, text, settings)
        with aside_span(session, settings, reply) as traceparent:
            await self._model.complete(body, session, traceparent, reply)
        return reply
