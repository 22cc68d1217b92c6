"""Reads the lines of one Claude Code log in order, and emits spans as they change."""

from pathlib import Path

from capybara_collector.pipeline.jsontext import dumps, text_of
from capybara_collector.receivers.files.batch_builder import BatchBuilder
from capybara_collector.receivers.files.deduplication import LineDeduplicator
from capybara_collector.receivers.files.formats.claude.messages import (
    INTERRUPTION,
    blocks_of,
    command_in,
    part_of,
    result_of,
    split_prompt,
    text_part,
)
from capybara_collector.receivers.files.formats.claude.session import (
    ROOT,
    Incident,
    ModelResponse,
    Thread,
    ToolExecution,
)
from capybara_collector.receivers.files.formats.claude.threads import Threads, returned_subagent
from capybara_collector.receivers.files.formats.values import (
    BadRecordError,
    Record,
    anthropic_counts,
    object_of,
    problem_of,
    tier_of,
    time_of,
    word_of,
)

# The lines of one response lie close together, so only the last few responses are kept in memory.
_OPEN_TURNS = 32
_NO_MODEL = "<synthetic>"
_WARMUP = "Warmup"  # the prompt with which Claude Code primes its subagents' caches
_MARKS = ("sessionId", "leafUuid", "parentUuid", "snapshot")


def is_log_line(record: Record) -> bool:
    return "type" in record and not record.keys().isdisjoint(_MARKS)


class Transcript:
    """Converts one log's lines to spans. Call `read` for each line, and `send_changes` to collect the spans."""

    def __init__(self, path: Path | None, deduplicator: LineDeduplicator | None) -> None:
        self._threads = Threads(path, deduplicator)
        self._turns: dict[tuple[str, str], ModelResponse] = {}
        self._calls: dict[tuple[str, str], ToolExecution] = {}  # those with no result yet
        self._seen: set[int] = set()  # turns, calls, results and prompts: compaction replays them
        self._changed: dict[Thread | ModelResponse | ToolExecution | Incident, None] = {}
        self._time = 0

    def read(self, line: Record) -> None:
        kind = line.get("type")
        if kind == "system":
            if line.get("subtype") not in ("compact_boundary", "api_error"):
                return
        elif kind not in ("user", "assistant"):
            return
        if not word_of(line, "sessionId"):
            raise BadRecordError('"sessionId" is missing')
        time = self._time = time_of(line, "timestamp") or self._time + 1
        if self._threads.is_copy(line, time):
            return
        message = object_of(line, "message")
        blocks = blocks_of(message.get("content"))
        thread = self._threads.of(line, time)
        if kind == "user":
            self._user(thread, line, blocks, time)
        elif kind == "system":
            self._system(thread, line, time)
        elif message.get("model") != _NO_MODEL and not line.get("isApiErrorMessage"):
            self._assistant(thread, line, blocks, time)
        elif line.get("isApiErrorMessage"):
            error = " ".join(text_of(block.get("text")) for block in blocks) or "API error"
            self._changed[Incident(thread, "api_error", time, error=error)] = None
            thread.failed = True
        thread.advance(time)
        self._changed[thread] = None

    def send_changes(self, builder: BatchBuilder, hold_open: bool) -> list[str]:
        """Add the changed spans to the builder. Returns an error message for each that could not be added.

        With `hold_open`, spans that may change again are kept back, so that they are sent only once.
        """
        changed, self._changed, problems = self._changed, {}, []
        unfinished = {*self._turns.values(), *self._calls.values()}
        for item in changed:
            thread = item if isinstance(item, Thread) else item.thread
            if hold_open and (item is thread or item in unfinished):
                self._changed[item] = None
                continue
            try:
                if item is thread and (root := self._threads.link_subagent(thread)):
                    builder.add(root.origin, root.span())
                builder.add(thread.origin, item.span())
            except Exception as error:
                problems.append(problem_of(error))
        return problems

    def forget_changes(self) -> None:
        self._changed.clear()

    def _is_new(self, *key: object) -> bool:
        size = len(self._seen)
        self._seen.add(hash(key))
        return len(self._seen) > size

    def _assistant(self, thread: Thread, line: Record, blocks: list[Record], time: int) -> None:
        message = object_of(line, "message")
        own = word_of(message, "id") or word_of(line, "requestId") or word_of(line, "uuid") or f"turn-{time}"
        usage, finish = object_of(message, "usage"), word_of(message, "stop_reason")
        counts, parts = anthropic_counts(usage), list(filter(None, map(part_of, blocks)))
        turn = self._turns.get((thread.run, own))
        if turn is None and self._is_new("turn", thread.run, own):
            turn = self._open_turn(thread, own, word_of(message, "model"), time)
        if turn is None or turn.thread is not thread:
            return
        parts = turn.new_among(parts)
        counts = list(map(max, counts, turn.counts))
        if not parts and counts == turn.counts and finish in ("", turn.finish):
            return
        turn.counts, turn.finish, turn.tier = counts, finish or turn.finish, tier_of(usage) or turn.tier
        turn.parts += parts
        turn.end = max(turn.end + 1, time)
        self._changed[turn] = None
        for part in parts:
            if part.get("type") == "tool_call" and (call := word_of(part, "id")) and self._is_new(thread.run, call):
                name, start = word_of(part, "name"), turn.end
                use = self._calls[thread.run, call] = ToolExecution(
                    thread, call, name, part.get("arguments"), start, start
                )
                self._changed[use] = None
                self._threads.expect(use)

    def _open_turn(self, thread: Thread, own: str, model: str, time: int) -> ModelResponse:
        inputs = thread.take_unsent()
        # The request was sent when its last input was logged.
        start = min(thread.clock + 2, time) if thread.clock else time
        turn = self._turns[thread.run, own] = ModelResponse(
            thread, own, model, start, dumps(inputs) if inputs else None, start
        )
        if len(self._turns) > _OPEN_TURNS:
            del self._turns[next(iter(self._turns))]
        thread.failed = False
        self._changed[turn] = None
        return turn

    def _user(self, thread: Thread, line: Record, blocks: list[Record], time: int) -> None:
        is_opening = not thread.changes
        for block in blocks:
            if block.get("type") == "tool_result":
                self._result(thread, line, block, time)
            elif (part := part_of(block)) and self._is_new(thread.run, thread.id, time, dumps(part)):
                if part.get("type") == "text":
                    self._text(thread, part["content"], bool(line.get("isMeta") or line.get("isCompactSummary")), time)
                else:
                    thread.add_input("user", part)
        if is_opening and thread.parent == ROOT and thread.prompt:
            self._threads.adopt(thread)

    def _text(self, thread: Thread, text: str, is_meta: bool, time: int) -> None:
        added, typed = (text, "") if is_meta or (text == _WARMUP and thread.parent) else split_prompt(text)
        if added:
            thread.add_input("system", text_part(added))
            if added.lstrip().startswith("<local-command-std"):
                thread.command = ""
            elif added.startswith(INTERRUPTION):
                self._changed[Incident(thread, "interruption", time)] = None
            elif not is_meta:
                thread.command = command_in(added) or thread.command
        if typed:
            thread.add_input("user", text_part(typed))

    def _result(self, thread: Thread, line: Record, block: Record, time: int) -> None:
        own, failed = word_of(block, "tool_use_id"), block.get("is_error") is True
        text, media = result_of(block)
        if not self._is_new("result", thread.run, own):
            return
        thread.add_input("tool", {"type": "tool_call_response", "id": own, "response": text, "is_error": failed})
        for part in media:
            thread.add_input("system", part)
        if call := self._calls.pop((thread.run, own), None):
            call.result, call.failed, call.end = text, failed, max(call.start + 1, time)
            self._changed[call] = None
            self._threads.stop_expecting(call)
            if subagent := returned_subagent(call, line):
                self._changed[subagent] = None

    def _system(self, thread: Thread, line: Record, time: int) -> None:
        if line["subtype"] == "api_error":
            self._changed[Incident(thread, "api_error", time, error=text_of(line.get("error")) or "API error")] = None
            return
        details = object_of(line, "compactMetadata")
        attributes = {"compaction.trigger": details.get("trigger"), "compaction.pre_tokens": details.get("preTokens")}
        self._changed[Incident(thread, "compaction", time, attributes)] = None
