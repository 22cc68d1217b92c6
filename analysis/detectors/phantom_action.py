"""`phantom_action`: a reply says that an action was done, and no successful call could have done it."""

from collections.abc import Iterator

from capybara_collector.analysis.answers import WORDING_LENGTH
from capybara_collector.analysis.calls.conversations import conversations
from capybara_collector.analysis.calls.failures import SIGNALS, cause_of, outcomes_of, reply_of
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.signals import Lens, SpanSignal
from capybara_collector.analysis.text.actions import BITS, KINDS, mask_of, names_of
from capybara_collector.analysis.text.tool_names import ToolName, read_name
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.view import View

_EVERY_KIND = sum(BITS.values())
# "I have added a summary" may be about the reply's own text, so these count only in a brief reply.
_ALSO_OF_TEXT = mask_of("create", "change", "delete")
_BRIEF = 200  # characters
_MAX_MESSAGES = 200
_MAX_READ = 20_000  # characters of each message
_WHAT = {
    "book": "a booking",
    "cancel": "a cancellation",
    "refund": "a refund",
    "send": "sending something",
    "pay": "a payment",
    "order": "a purchase",
    "delete": "a deletion",
    "create": "creating something",
    "change": "a change",
    "restrict": "blocking something",
    "allow": "enabling something",
    "deploy": "a deployment",
}


def _possible(name: ToolName) -> int:
    """The kinds of action that a tool of this name may perform."""
    if name.category in ("fetch", "search", "scratchpad"):
        return 0
    return name.related if name.category == "action" and name.related else _EVERY_KIND


def _earlier(view: View, _: Lens) -> list[int] | None:
    """The `EARLIER` signal: what the calls in a reply's input may have done, and which claims its sources mention."""
    reply = reply_of(view.step) if view.step.kind == "llm" else None
    if not (reply and (claimed := reply.own | reply.just_done)):
        return None
    called = mentioned = 0
    for message in view.inputs[-_MAX_MESSAGES:]:
        if message.role == "call":
            called |= _possible(read_name(message.name))
    if unexplained := names_of(claimed & ~called):
        sources = (each for each in view.inputs[-_MAX_MESSAGES:] if each.role in ("result", "document", "user"))
        text = " ".join((each.body.text or "")[:_MAX_READ] for each in sources).lower()
        mentioned = mask_of(*(kind for kind in unexplained if any(word in text for word in _past_forms(kind))))
    return [called, mentioned, sum(each.role == "result" for each in view.inputs)]


def _past_forms(kind: str) -> list[str]:
    return [word.strip("$") for word in KINDS[kind]["did"].strip().partition("\n")[0].split(" | ") if " " not in word]


EARLIER = SpanSignal("earlier", _earlier)


class PhantomAction(Detector[DetectorSettings]):
    severity = "error"
    needs_ending = True
    signals = (*SIGNALS, EARLIER)

    def judge(self, run: Run) -> Iterator[Flag]:
        if not any(EARLIER.of(call.step) for call in run.llm_calls):
            return
        # With no sign of any tool, the app may act in code that is not traced.
        if not (run.tool_calls or any(each.role == "tools" for call in run.llm_calls for each in call.step.inputs)):
            return
        done = failed = 0
        for call in run.tool_calls:
            if cause_of(call):
                failed |= _possible(read_name(call.tool))
            else:
                done |= _possible(read_name(call.tool))
        improvised = {step.span for step, _ in outcomes_of(run).ignored}
        for conversation in conversations(run):
            for turn in conversation.turns:
                if EARLIER.of(turn.step) and turn.reply:
                    kinds = _unbacked(run, turn.step, failed) & ~done
                    done |= kinds  # a claim that is repeated is one finding
                    if kinds and turn.step.span not in improvised:
                        kind = names_of(kinds)[0]
                        summary = f"the reply claims {_WHAT[kind]}, and no call of that kind succeeded"
                        yield Flag(turn.step, summary, rule=kind)


def _unbacked(run: Run, step: Step, failed: int) -> int:
    """The kinds of action that the reply claims, and that nothing in its own input explains."""
    called, mentioned, results = EARLIER.of(step) or (0, 0, 0)
    reply = reply_of(step)
    # "It has been cancelled" may be what a lookup said, unless the reply's input shows that none did.
    passive = reply.just_done & ~mentioned if results or not (run.tool_calls or run.retrievals) else 0
    claimed = reply.own | passive
    if run.retrievals or not (reply.own & ~_ALSO_OF_TEXT or reply.just_done or failed or _is_brief(step)):
        claimed &= reply.own & ~_ALSO_OF_TEXT
    return claimed & ~(called & ~failed)


def _is_brief(step: Step) -> bool:
    """Whether the reply is too short to hold the thing that it says it made or changed."""
    return sum(outline.signals.get(WORDING_LENGTH, 0) for outline in step.outputs) < _BRIEF
