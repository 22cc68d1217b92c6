"""Decides whether each call in a replay is served from the recording, run for real, or stops the replay."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.analysis.calls.tool_aliases import same_tool
from capybara_collector.debugger.match_pool import MatchPool
from capybara_collector.debugger.recording import Failure, Part, RecordedCall, Recording, ToolUse
from capybara_collector.debugger.replay.fresh_values import same_prompt
from capybara_collector.debugger.replay.matching import (
    Difference,
    difference,
    has_previews,
    native_ids,
    prose_of,
    without_native_calls,
)
from capybara_collector.debugger.replay.recorded_calls import RecordedCalls, completes
from capybara_collector.debugger.replay.tool_safety import ToolGuard
from capybara_collector.pipeline.errors import CapybaraError


class Edit(Struct, frozen=True):
    """A replacement result for one recorded tool call."""

    use: ToolUse
    output: str


class Mode(Struct, frozen=True):
    """The options of a replay."""

    edit: Edit | None = None
    live_model: bool = False
    run_tools: bool = False  # tools that no SDK serves may run for real, as may, once live, calls not recorded
    tests_fix: bool = False  # for regression cases: the program may retry or end early; a reworded error differs


class Stop(Struct, frozen=True):
    """Why a replay ended early, with the recorded and actual values at that point."""

    reason: str
    recorded: str | None = None
    given: str | None = None
    is_error: bool = False  # the replay could not go on, as opposed to the program doing something else


class StoppedError(Exception):
    """Raised instead of answering a call once the replay has stopped. `Player.stop` has the reason."""


def _last_text(parts: Sequence[Part]) -> list[str]:
    return [part.text for part in parts[-1:]]


def _last_question(parts: Sequence[Part]) -> str:
    return next((part.text for part in reversed(parts) if part.role == "user"), "")


class Player:
    """Matches a replayed program's model and tool calls to the recording, and tracks what was served."""

    def __init__(self, recording: Recording, mode: Mode, on_stop: Callable[[], object] = lambda: None) -> None:
        self.recording, self.mode, self._on_stop = recording, mode, on_stop
        self.stop: Stop | None = None
        self._waiting = MatchPool(recording.turns, lambda turn: _last_text(turn.asked))
        self.live_turns = 0
        self.served: list[ToolUse] = []  # through an SDK, in place of the function
        self.swapped: set[ToolUse] = set()  # in a live request, in place of what the function returned
        self.reproduced: set[ToolUse] = set()  # the function ran, and did as it did before
        self.unrecorded: list[str] = []  # tools that were let run
        self.guard = ToolGuard(recording)
        self._asked: list[ToolUse] = []
        self._expected: set[ToolUse] = set()  # asked for by a reply, and not yet served
        self._question = ""  # of the latest request
        self._questions: dict[str, str] = {}  # by turn
        question = ""
        for turn in recording.turns:
            self._questions[turn.span] = question = _last_question(turn.asked) or question
        self._has_context = any(turn.context for turn in recording.turns)
        self._native_ids = native_ids(recording)
        self._to_ask, self._to_serve = RecordedCalls(recording.tools), RecordedCalls(recording.tools)
        self._by_turn: dict[str, list[ToolUse]] = defaultdict(list)
        for use in recording.tools:
            self._by_turn[use.turn].append(use)
        self._by_call_id: dict[str, list[ToolUse | None]] = defaultdict(list)
        # The program may begin with the neighbouring runs' messages as its history.
        self._known = {part.text for turn in recording.turns if turn.context for part in (*turn.asked, *turn.reply)}
        self._by_told = {use.told: use for use in recording.tools if not (use.failure and mode.tests_fix)}

    @property
    def waiting(self) -> list[RecordedCall]:
        """The recorded turns that have not been asked for."""
        return list(self._waiting)

    @property
    def edit_used(self) -> bool:
        return bool((edit := self.mode.edit) and (self._to_serve.is_taken(edit.use) or edit.use in self.swapped))

    @property
    def is_live(self) -> bool:
        return self.mode.live_model or self.edit_used

    @property
    def real_tools(self) -> list[str]:
        """The tools that the model requested and no SDK intercepted."""
        served, ran = set(self.served), self.swapped | self.reproduced
        real = {use.tool for use in self._asked if use in ran or not (use.servable or use in served)}
        return sorted(real | set(self.unrecorded))

    def halt(self, stop: Stop) -> StoppedError:
        """Stop the replay, keeping the first reason, and return the error to raise."""
        if not self.stop:
            self.stop = stop
            self._on_stop()
        return StoppedError(f"capybara stopped the replay: {self.stop.reason}")

    def check_running(self) -> None:
        if self.stop:
            raise self.halt(self.stop)

    def turn_for(self, request: Sequence[Part]) -> RecordedCall | None:
        """Return the recorded turn that answers a request, or None if it should go to the real model."""
        self.check_running()
        self._refuse(self.guard.called_by_code(follow_a_turn=True))
        self._question = _last_question(request) or self._question
        results = [part for part in request if part.role == "result"]
        uses = self._uses(results)
        for use, result in zip(uses, results, strict=True):
            if use and not (use in self.reproduced or self._to_serve.is_taken(use)) and use.gave(result.text):
                self.reproduced.add(use)
        if self.mode.live_model or (self.mode.edit and self.mode.edit.use in uses):
            return None
        differences = {}
        for turn in self._likely_turns(request):
            if id(turn) not in differences:
                if not (found := self._difference(turn, request)):
                    return self._play(turn, request)
                differences[id(turn)] = found
        if self.is_live:
            return None
        number = len(self.recording.turns) - len(self._waiting) + 1
        if not differences:
            last = request[-1].text if request else None
            raise self.halt(Stop(f"model call {number} is not in the recording, which has no more", None, last))
        ranked = sorted(self._waiting, key=lambda turn: turn.context and number == 1)
        nearest = max((differences[id(turn)] for turn in ranked), key=lambda each: each.agreed)
        reason = f"model call {number} differs from the recording in {nearest.what}"
        raise self.halt(Stop(reason, nearest.recorded, nearest.given))

    def _likely_turns(self, request: Sequence[Part]) -> Iterator[RecordedCall]:
        """Yield the next turn; then, for calls made side by side, those that end as the request does; then all."""
        if self._has_context and len(self._waiting) == len(self.recording.turns):
            yield from islice((turn for turn in self._waiting if not turn.context), 1)
        yield from chain(islice(self._waiting, 1), self._waiting.candidates(_last_text(request)), self._waiting)

    def _difference(self, turn: RecordedCall, request: Sequence[Part]) -> Difference | None:
        recorded, request = without_native_calls(turn.asked, request, self._native_ids)
        found = difference(recorded, request, self._known, self._rewords)
        if found and has_previews(recorded):
            found = difference(prose_of(recorded), prose_of(request), self._known, self._rewords)
            return found or self._changed_result([part for part in request if part.role == "result"])
        return found

    def _changed_result(self, results: Sequence[Part]) -> Difference | None:
        """Compare results with the tools' own spans, for a source that leaves them out of requests."""
        for use, result in zip(self._uses(results), results, strict=True):
            if use and not (use in self.reproduced or self._to_serve.is_taken(use)):
                recorded = use.failure.message if use.failure else use.result
                if recorded is not None and not same_prompt(recorded, result.text):
                    return Difference("a tool's result", recorded, result.text)
        return None

    def replacements(self, results: Sequence[Part]) -> list[str | None]:
        """Return the text to send a live model in place of each tool result, or None to leave it.

        This applies to tools that really ran.
        """
        texts: list[str | None] = []
        edit = self.mode.edit
        for use in self._uses(results):
            text = None
            if use and not self._to_serve.is_taken(use):
                recorded = None if use in self.reproduced else use.output if use.told is None else use.told
                if (text := edit.output if edit and edit.use is use else recorded) is not None:
                    self.swapped.add(use)
            texts.append(text)
        return texts

    def check_start(self) -> None:
        """Refuse to start a program that would run a tool before it asks the replay for anything."""
        if not self.mode.run_tools and (tools := self.guard.called_by_code(follow_a_turn=False)):
            raise CapybaraError(self.guard.refusal(tools))

    def check_reply(self, reply: Sequence[Part], is_live: bool) -> None:
        """Check a reply's tool calls before the program sees it and runs them."""
        hosted = {part.call_id for part in reply if part.role == "result"}
        calls = [part for part in reply if part.role == "call" and not (part.call_id and part.call_id in hosted)]
        if is_live:
            self.live_turns += 1
            for call in calls:
                if not self.guard.never_ran(call.name):
                    use = self._to_ask.find(call.name, call.text, True, self._is_for_this_question)
                    if not use:
                        self._let_run(call.name, call.text)
                    self._register_call(call.call_id, use)
        self._refuse(call.name for call in calls if self.guard.may_do_harm(call.name, [call.text]))

    def _refuse(self, tools: Iterable[str]) -> None:
        if not self.mode.run_tools and (names := list(tools)):
            self._asked = [use for use in self._asked if use not in self._expected or use in self.reproduced]
            raise self.halt(Stop(self.guard.refusal(names), is_error=True))

    def _is_for_this_question(self, use: ToolUse) -> bool:
        return not self._has_context or self._questions.get(use.turn, self._question) == self._question

    def _use_of(self, tool: str, arguments: str, call_id: str | None) -> ToolUse | None:
        again = self.is_live or self.mode.tests_fix
        use = self._to_serve.find(tool, arguments, again, self._expected.__contains__ if self._has_context else None)
        if call_id is not None and use not in self._expected:  # A framework may have changed the arguments.
            latest = self._by_call_id.get(call_id, [])[-1:] if call_id else []
            by_id = (each for each in latest if each and same_tool(each.tool, tool))
            asked = (each for each in self._to_serve.fresh_of(tool) if each in self._expected)
            completed = (each for each in asked if any(completes(text, arguments) for text in each.arguments))
            use = next((each for each in chain(by_id, completed) if each in self._expected), use)
        # Code may pass a time or a new id.
        by_code = (each for each in self._to_serve.fresh_of(tool) if not each.turn or each in self._expected)
        return use or next((each for each in by_code if any(same_prompt(a, arguments) for a in each.arguments)), None)

    def outcome_of(self, tool: str, arguments: str, call_id: str | None = None) -> str | Failure | None:
        """Return what the SDK should do for a tool call: return a text, raise a failure, or (None) run the function.

        A call that a framework makes has a `call_id`, which is empty if the framework does not tell it.
        """
        self.check_running()
        if not (use := self._use_of(tool, arguments, call_id)):
            self._let_run(tool, arguments)
            return None
        edit = self.mode.edit
        outcome = edit.output if edit and edit.use is use else use.failure or use.result
        if outcome is None:
            raise self.halt(Stop(f"the result of {tool} was not recorded", is_error=True))
        self.served.append(use)
        self._to_serve.take(use)
        self._expected.discard(use)
        return outcome

    def _play(self, turn: RecordedCall, request: Sequence[Part]) -> RecordedCall:
        if not (turn.reply or turn.native or turn.failure or (turn.asked and turn.finish)):
            raise self.halt(Stop("the model's reply was not recorded: turn on content capture", is_error=True))
        self._waiting.remove(turn)
        reply = [
            replace(part, call_id=f"call_{turn.span}{n}") if part.role == "call" and not part.call_id else part
            for n, part in enumerate(turn.reply)
        ]
        self._known.update(part.text for part in (*request, *reply))
        own = RecordedCalls(self._by_turn[turn.span])
        for call in reply:
            if call.role == "call" and not call.hosted:
                if use := next(own.fresh.candidates([call.call_id]), None) or own.find(call.name, call.text):
                    own.take(use)
                self._register_call(call.call_id, use)
        return replace(turn, reply=reply)

    def _register_call(self, call_id: str, use: ToolUse | None) -> None:
        for key in {call_id, ""}:  # Gemini's results may come with no id, in the order of their calls.
            self._by_call_id[key].append(use)
        if use:
            self._asked.append(use)
            self._expected.add(use)
            self._to_ask.take(use)

    def _uses(self, results: Sequence[Part]) -> list[ToolUse | None]:
        """Match results to tool calls by id, newest first, since some servers reuse call ids in every turn."""
        call_ids = [result.call_id for result in results]
        left = {call_id: reversed(self._by_call_id.get(call_id, [])) for call_id in call_ids}
        return [next(left[call_id], None) for call_id in reversed(call_ids)][::-1]

    def _rewords(self, recorded: Part, text: str) -> bool:
        return (use := self._by_told.get(recorded.text)) is not None and use.gave(text)

    def _let_run(self, tool: str, arguments: str) -> None:
        if self.is_live and self.mode.run_tools:
            self.unrecorded.append(tool)
            return
        left = list(self._to_serve.fresh)
        nearest = next((use for use in left if same_tool(use.tool, tool)), left[0] if left else None)
        recorded = f"{nearest.tool}({''.join(nearest.arguments[:1])})" if nearest else None
        advice = "; --run-tools lets it run for real" if self.is_live else ""
        reason = f"a call of {tool} is not in the recording, and was not run{advice}"
        raise self.halt(Stop(reason, recorded, f"{tool}({arguments})"))
