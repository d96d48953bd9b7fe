"""Whether the last step ended the run, and with what output."""

from dataclasses import dataclass

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_FINISH
from toolrail_coordinator.core import built_ins, choice, guards
from toolrail_coordinator.core.runs import Step
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.typed_answer import read_answer

_CUT_OFF = {
    "length": "The answer was cut off at the model's token limit.",
    "content_filter": "The model server's content filter cut the answer off.",
}


@dataclass(frozen=True, slots=True)
class CheckAnswer:
    answer: str


def end(
    session: Session, status: pb.RunStatus.ValueType, reason: str = "", output: str | None = None
) -> pb.Event:
    if status == pb.RUN_STATUS_STOPPED and not session.run.output.strip():
        output = reason
    if output == session.run.output:
        output = None
    digest = session.prompt.ending_digest(session.memory(), output)
    return pb.Event(
        run_ended=pb.RunEnded(status=status, reason=reason, digest=digest, output=output)
    )


def cancelled(session: Session, cancel: pb.CancelRequested) -> pb.Event:
    who = "Its parent" if session.parent_id else "A client"
    reason = f"{who} withdrew it: {cancel.cause}." if cancel.cause else ""
    return end(session, pb.RUN_STATUS_CANCELLED, reason or "A client cancelled the run.")


def forced(session: Session, now: float, *, can_ask: bool) -> pb.Event | None:
    """An ending that no further reply could change."""
    run = session.run
    if run.cancelled:
        return cancelled(session, run.cancelled)
    if run.hand_over and run.hand_over.result:
        reason = f"The tool {run.hand_over.tool.name} ended the run."
        return end(session, pb.RUN_STATUS_COMPLETED, reason, run.hand_over.result.outcome.result)
    if run.guard and (not can_ask or guards.deadline(session) <= now):
        return end(session, pb.RUN_STATUS_STOPPED, run.guard.reason)
    return None if can_ask else end(session, pb.RUN_STATUS_FAILED, run.model_failures[-1].message)


def conclude(session: Session) -> pb.Event | CheckAnswer | None:
    """The run's end, or what must come of its answer first. None if the model has more to do."""
    run = session.run
    if not run.recent or (step := run.recent[-1]).correction:
        return None
    if run.guard:
        return end(session, pb.RUN_STATUS_STOPPED, run.guard.reason)
    if not step.calls:
        return _judge_reply(session, step)
    for call in step.calls:
        if call.tool.built_in == BUILT_IN_FINISH and call.succeeded:
            return _judge_answer(session, step, built_ins.final_answer(session.agent, call.made))
    return None


def _judge_reply(session: Session, step: Step) -> pb.Event | CheckAnswer:
    if cut_off := _CUT_OFF.get(step.reply.finish_reason):
        if session.agent.output:
            return _correct(f"{cut_off} Answer again, more briefly.", is_about_form=True)
        return end(session, pb.RUN_STATUS_STOPPED, cut_off)
    if owed := choice.owed_call(session):
        return _correct(f"Call {'a tool' if owed == 'required' else owed} before you answer.")
    return _judge_answer(session, step, step.reply.text)


def _judge_answer(session: Session, step: Step, text: str) -> pb.Event | CheckAnswer:
    agent = session.agent
    if not agent.output:
        return _accept(session, step, text)
    answer, fault = read_answer(text, agent.output)
    if not fault and agent.output_validator:
        if not (step.validation and step.validation.result):
            call = pb.Call(
                number=len(session.calls) + 1,
                name=agent.output_validator,
                arguments=f'{{"answer":{answer}}}',
            )
            return pb.Event(answer_submitted=pb.AnswerSubmitted(validation=call))
        result = step.validation.result
        if result.outcome.ending not in (pb.ENDING_RETURNED, pb.ENDING_REFUSED, pb.ENDING_RAISED):
            reason = f"The answer could not be validated ({result.failure.error})."
            return end(session, pb.RUN_STATUS_FAILED, reason)
        is_unexplained = result.outcome.ending == pb.ENDING_RAISED
        fault = "A value in it could not be used." if is_unexplained else result.failure.message
    if fault:
        advice = "Give the whole answer again, as only JSON that fits the schema."
        return _correct(f"Your answer was not accepted. {fault} {advice}", is_about_form=True)
    return _accept(session, step, answer)


def _accept(session: Session, step: Step, answer: str) -> pb.Event | CheckAnswer:
    if session.agent.check_answer and not session.run.is_answer_checked:
        return CheckAnswer(answer)
    if step.objection:
        advice = "Look up what is missing or leave it out, and give the whole answer again."
        return _correct(f"The results do not support your answer: {step.objection}\n{advice}")
    return end(session, pb.RUN_STATUS_COMPLETED, output=answer)


def _correct(text: str, *, is_about_form: bool = False) -> pb.Event:
    correction = pb.ReplyCorrected(
        text=f"[Note from the system] {text}", is_about_form=is_about_form
    )
    return pb.Event(reply_corrected=correction)
