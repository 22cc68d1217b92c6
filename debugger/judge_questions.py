"""Defines the model judges: each one's task, and the data that it is sent.

Kept apart from `judges`, which is slow to import.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Message, Score, Step
from capybara_collector.store.queries.stored_run import StoredRun

_EARLIER_CALLS = 10
_LAST_CALLS = 40
_EXCERPT = 2000

# Why nothing is asked: there is nothing of the kind to judge, or its text is not in the store.
Skip = Literal["not_applicable", "no_content"]


class JudgeCase(NamedTuple):
    """One question for a judge: the data to send, and the span that it is about."""

    step: Step  # the span that a finding would be on
    data: dict[str, Any]
    tool: str = ""
    evidence: tuple[str, ...] = ()


class Judge(NamedTuple):
    """A model judge's name, finding type, task, and a function that extracts its cases from a run."""

    name: str
    type: str  # of its findings; empty if it gives only scores
    task: str
    cases: Callable[[StoredRun], Iterator[JudgeCase | Skip]]


def own_judge(name: str, question: str) -> Judge:
    """A judge that answers the user's question about each run. Raises CapybaraError."""
    if not question.strip():
        raise CapybaraError("the question is empty")
    if fault := Score("any", name, 0, 0, comment=question).fault:
        raise CapybaraError(fault)
    return Judge(name.strip(), "", task_for(question), _whole_run)


def task_for(question: str) -> str:
    """The task of a judge that is given the user's own question or criterion."""
    return (
        "Answer this yes-or-no question about it, or say whether its `answer` meets this criterion:\n\n"
        f"{question.strip()}\n\n"
        'The verdict is "pass" for yes and "fail" for no, whichever of them would be good news.'
    )


def _whole_run(stored: StoredRun) -> Iterator[JudgeCase | Skip]:
    run = stored.run
    stored.load_all()
    question, answer = stored.question(), stored.answer()
    calls = [_call_summary(stored, call, _EXCERPT) for call in run.tool_calls[-_LAST_CALLS:]]
    if not (run.tree.root and (question or answer or any(call["arguments"] or call["result"] for call in calls))):
        yield "no_content"
        return
    seen = stored.inputs(run.answering_turn.content_span) if run.answering_turn else []
    said = [each for each in seen if each.role in ("user", "assistant")][-2 * _EARLIER_CALLS :]
    documents = dict.fromkeys(each.body.text for call in run.retrievals for each in stored.outputs(call.content_span))
    data = {
        "instructions": [_excerpt(text, 4 * _EXCERPT) for text in _texts(seen, "system")],
        "conversation": [{each.role: _excerpt(each.body.text, _EXCERPT)} for each in said] if len(said) > 1 else [],
        "question": _excerpt(question, 10 * _EXCERPT),
        "documents": [_excerpt(text, _EXCERPT) for text in list(documents)[-_LAST_CALLS:]],
        "earlier_tool_calls_left_out": len(run.tool_calls) - len(calls),
        "tool_calls": calls,
        "run_failed": run.tree.root.failed,
    }
    yield JudgeCase(run.tree.root, {k: v for k, v in data.items() if v} | {"answer": _excerpt(answer, 10 * _EXCERPT)})


def _answer_and_question(stored: StoredRun) -> Iterator[JudgeCase | Skip]:
    run = stored.run
    if not (run.answer_span and run.question_span):
        yield _nothing_in(stored)
    elif (answer := stored.answer()) and (question := stored.question()):
        yield JudgeCase(_answering(stored), {"question": question, "answer": answer})
    else:
        yield "no_content"


def _answer_and_sources(stored: StoredRun) -> Iterator[JudgeCase | Skip]:
    run = stored.run
    if not (run.retrievals or run.tool_calls):
        yield _nothing_in(stored)
        return
    stored.load_all()
    found = [stored.outputs(call.content_span) for call in run.retrievals]
    results = [stored.result(call) for call in run.tool_calls]
    read = [*(message for each in found for message in each), *filter(None, results)]
    answer = stored.answer()
    if not run.answer_span:
        yield _nothing_in(stored)
    # With a source missing, a sound answer would look invented.
    elif not answer or _dropped(read) or not (read or any(call.failed for call in run.tool_calls)):
        yield "no_content"
    else:
        data = {
            "question": stored.question(),
            "instructions": _texts(stored.inputs(run.answer_span), "system"),
            "documents": list(dict.fromkeys(message.body.text for each in found for message in each)),
            "tool_calls": [_call_summary(stored, call, None) for call in run.tool_calls],
            "answer": answer,
        }
        calls = (*run.retrievals, *(call.call for call in run.tool_calls if call.call))
        yield JudgeCase(_answering(stored), data, evidence=tuple(call.step.span for call in calls[-_EARLIER_CALLS:]))


def _tool_calls(stored: StoredRun) -> Iterator[JudgeCase | Skip]:
    calls = stored.run.tool_calls
    if not calls:
        yield _nothing_in(stored)
        return
    stored.load_all()
    question = stored.question()
    for position, call in enumerate(calls):
        seen = stored.inputs(call.asked_by.content_span) if call.asked_by else []
        arguments = stored.arguments(call)
        if not (requests := _texts(seen, "user") or ([question] if question else [])) or _dropped([arguments]):
            yield "no_content"
            continue
        earlier = calls[max(position - _EARLIER_CALLS, 0) : position]
        data = {
            "instructions": [_excerpt(text, 4 * _EXCERPT) for text in _texts(seen, "system")],
            "user_messages": [_excerpt(text, 4 * _EXCERPT) for text in requests[-_EARLIER_CALLS:]],
            "tools_on_offer": _texts(seen, "tools"),
            "earlier_calls": [_call_summary(stored, each, _EXCERPT) for each in earlier],
            "call": {"tool": call.tool, "arguments": _excerpt(_text(arguments), 4 * _EXCERPT)},
        }
        yield JudgeCase(call.step, data, call.tool)


def _nothing_in(stored: StoredRun) -> Skip:
    """Return why a run has no cases. A run with no messages at all was probably traced without content."""
    return "not_applicable" if any(step.inputs or step.outputs for step in stored.steps) else "no_content"


def _answering(stored: StoredRun) -> Step:
    run = stored.run
    turn = run.answering_turn
    return turn.step if turn and turn.content_span == run.answer_span else run.tree.by_id[run.answer_span or ""]


def _call_summary(stored: StoredRun, call: ToolCall, length: int | None) -> dict[str, Any]:
    arguments, result = (_excerpt(_text(each), length) for each in (stored.arguments(call), stored.result(call)))
    return {"tool": call.tool, "arguments": arguments, "result": result, "failed": call.failed}


def _text(message: Message | None) -> str | None:
    return message.body.text if message else None


def _texts(messages: Sequence[Message], role: str) -> list[str]:
    return [message.body.text for message in messages if message.role == role and message.body.text]


def _dropped(messages: Sequence[Message | None]) -> bool:
    return any(message and message.body.text is None for message in messages)


def _excerpt(text: str | None, length: int | None) -> str | None:
    return f"{text[:length]} [the rest is left out]" if text and length and len(text) > length else text


FAITHFULNESS = Judge(
    "faithfulness",
    "unfaithful",
    "Decide whether `answer` is supported by what the agent was given: `documents`, the results of `tool_calls`, "
    "`instructions` and `question`. Fail it if it states a fact or figure that these contradict or do not hold. "
    "Rewording, correct arithmetic and admitting that it does not know all pass.",
    _answer_and_sources,
)
TOOLCHECK = Judge(
    "toolcheck",
    "wrong_tool",
    "Decide whether `call` was a reasonable next step towards what the user asked. Fail it only if the tool does not "
    "suit the request, or its arguments plainly differ from what was asked. Looking around, retrying after a failure "
    "and doing one part of a larger task all pass.",
    _tool_calls,
)
RELEVANCE = Judge(
    "relevance",
    "off_topic",
    "Decide whether `answer` addresses `question`. Fail it only if it is about something else, or evades what was "
    "asked. Whether it is true does not matter. Asking for clarification and saying why it cannot help both pass.",
    _answer_and_question,
)
JUDGES = (FAITHFULNESS, TOOLCHECK, RELEVANCE)
