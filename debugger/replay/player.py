"""Decides whether each call in a replay is served from the recording, run for real, or stops the replay."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.analysis.calls.tool_aliases import index_keys, same_tool, search_keys
from capybara_collector.debugger.equivalence import MatchKeys
from capybara_collector.debugger.match_pool import MatchPool
from capybara_collector.debugger.recording import Failure, Part, RecordedCall, Recording, ToolUse
from capybara_collector.debugger.replay.matching import difference


class Edit(Struct, frozen=True):
    """A replacement result for one recorded tool call."""

    use: ToolUse
    output: str


class Mode(Struct, frozen=True):
    """The options of a replay."""

    edit: Edit | None = None
    live_model: bool = False
    run_tools: bool = False  # once live, a tool call that is not in the recording may run for real
    tests_fix: bool = False  # for regression cases: the program may retry or end early; a reworded error differs


class Stop(Struct, frozen=True):
    """Why a replay ended early, with the recorded and actual values at that point."""

    reason: str
    recorded: str | None = None
    given: str | None = None
    is_error: bool = False  # the replay could not go on, as opposed to the program doing something else


class StoppedError(Exception):
    """Raised instead of answering a call once the replay has stopped. `Player.stop` has the reason."""


class _Calls:
    """Recorded tool calls, each of which is taken once."""

    def __init__(self, uses: Iterable[ToolUse]) -> None:
        self.fresh = MatchPool(uses, _index_keys)
        self._taken = MatchPool[ToolUse]((), _index_keys)

    def find(self, tool: str, arguments: str, again: bool = False) -> ToolUse | None:
        """Find the first matching call not yet taken. With `again`, a retry may reuse the last one taken."""
        digest = MatchKeys(arguments or "{}")
        keys = [key for name in search_keys(tool) for key in (*digest.lookup_keys(name), name)]
        found = chain(self.fresh.candidates(keys), self._taken.candidates(keys, last_first=True) if again else ())
        return next((use for use in found if use.is_call(tool, arguments)), None)

    def take(self, use: ToolUse) -> None:
        (self.fresh if use in self.fresh else self._taken).remove(use)
        self._taken.add(use)

    def is_taken(self, use: ToolUse) -> bool:
        return use in self._taken


def _index_keys(use: ToolUse) -> Iterator[Hashable]:
    yield use.call_id
    digests = [MatchKeys(each or "{}") for each in use.arguments]
    for name in index_keys(use.tool):
        yield from (key for digest in digests for key in digest.index_keys(name)) if digests else [name]


def _last_text(parts: Sequence[Part]) -> list[str]:
    return [part.text for part in parts[-1:]]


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
        self._asked: list[ToolUse] = []
        self._to_ask, self._to_serve = _Calls(recording.tools), _Calls(recording.tools)
        self._by_turn: dict[str, list[ToolUse]] = defaultdict(list)
        for use in recording.tools:
            self._by_turn[use.turn].append(use)
        self._by_call_id: dict[str, list[ToolUse | None]] = defaultdict(list)
        self._known: set[str] = set()
        self._by_told = {use.told: use for use in recording.tools if not (use.failure and mode.tests_fix)}
        # Calls that only carry a structured answer: nothing runs them.
        requested = {part.name for turn in recording.turns for part in turn.reply if part.role == "call"}
        run = {key for use in recording.tools for key in index_keys(use.tool)}
        self._answer_tools = {name for name in requested if run.isdisjoint(search_keys(name))}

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
        results = [part for part in request if part.role == "result"]
        uses = self._uses(results)
        for use, result in zip(uses, results, strict=True):
            if use and not (use in self.reproduced or self._to_serve.is_taken(use)) and use.gave(result.text):
                self.reproduced.add(use)
        if self.mode.live_model or (self.mode.edit and self.mode.edit.use in uses):
            return None
        # The next turn is the likeliest; then, for calls made side by side, those that end as the request does.
        differences = {}
        for turn in chain(islice(self._waiting, 1), self._waiting.candidates(_last_text(request)), self._waiting):
            if id(turn) not in differences:
                if not (found := difference(turn.asked, request, self._known, self._rewords)):
                    return self._play(turn, request)
                differences[id(turn)] = found
        if self.is_live:
            return None
        number = len(self.recording.turns) - len(self._waiting) + 1
        if not differences:
            last = request[-1].text if request else None
            raise self.halt(Stop(f"model call {number} is not in the recording, which has no more", None, last))
        nearest = max((differences[id(turn)] for turn in self._waiting), key=lambda each: each.agreed)
        reason = f"model call {number} differs from the recording in {nearest.what}"
        raise self.halt(Stop(reason, nearest.recorded, nearest.given))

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

    def check_live_reply(self, reply: Sequence[Part]) -> None:
        """Check a live reply's tool calls before the program sees it and runs them."""
        self.live_turns += 1
        for call in reply:
            if call.role == "call" and call.name not in self._answer_tools:
                use = self._to_ask.find(call.name, call.text, again=True)
                if not use:
                    self._let_run(call.name, call.text)
                self._register_call(call.call_id, use)

    def outcome_of(self, tool: str, arguments: str) -> str | Failure | None:
        """Return what the SDK should do for a tool call: return a text, raise a failure, or (None) run the function."""
        self.check_running()
        use = self._to_serve.find(tool, arguments, again=self.is_live or self.mode.tests_fix)
        if not use:
            self._let_run(tool, arguments)
            return None
        edit = self.mode.edit
        outcome = edit.output if edit and edit.use is use else use.failure or use.result
        if outcome is None:
            raise self.halt(Stop(f"the result of {tool} was not recorded", is_error=True))
        self.served.append(use)
        self._to_serve.take(use)
        return outcome

    def _play(self, turn: RecordedCall, request: Sequence[Part]) -> RecordedCall:
        if not (turn.reply or turn.failure or (turn.asked and turn.finish)):
            raise self.halt(Stop("the model's reply was not recorded: turn on content capture", is_error=True))
        self._waiting.remove(turn)
        reply = [
            replace(part, call_id=f"call_{turn.span}{n}") if part.role == "call" and not part.call_id else part
            for n, part in enumerate(turn.reply)
        ]
        self._known.update(part.text for part in (*request, *reply))
        own = _Calls(self._by_turn[turn.span])
        for call in reply:
            if call.role == "call":
                if use := next(own.fresh.candidates([call.call_id]), None) or own.find(call.name, call.text):
                    own.take(use)
                self._register_call(call.call_id, use)
        return replace(turn, reply=reply)

    def _register_call(self, call_id: str, use: ToolUse | None) -> None:
        self._by_call_id[call_id].append(use)
        if use:
            self._asked.append(use)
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
