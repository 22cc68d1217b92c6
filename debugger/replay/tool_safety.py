"""Decides which tools a replay may let run for real: those that plainly only read."""

import re
from collections.abc import Iterable

from capybara_collector.analysis.calls.tool_aliases import index_keys, search_keys
from capybara_collector.analysis.text.tool_names import read_name, words_in
from capybara_collector.debugger.recording import Recording

_READS = "get fetch read retrieve lookup look search find list grep glob ls cat view show describe count check query"
_FIRST_WORDS = frozenset(f"{_READS} calculate calculator compute estimate think".split())
_AFTER_A_PREFIX = frozenset(["get", "fetch", "search", "find", "lookup"])  # as in `github_get_issue`
_LAST_WORDS = frozenset(["search", "lookup", "retriever", "calculator"])
# As in `get_or_create`, `check_out` and `query_sql`.
_MAY_WRITE_TOO = frozenset(["and", "or", "then", "out", "off", "sql", "db", "database", "graphql", "lock", "next"])
_WRITING_ARGUMENTS = re.compile(
    r'"method":\s*"(post|put|patch|delete)"|":\s*"\s*(insert into|update \S+ set|delete from|drop table)\b',
    re.IGNORECASE,
)
_ANSWER_TOOL = re.compile(r"final_(answer|result)\w*|json|submit|(structured|json)_?(output|response)", re.IGNORECASE)
_CLASS_NAME = re.compile(r"([A-Z][a-z0-9]+)+")


def only_reads(tool: str, arguments: Iterable[str] = ()) -> bool:
    """Whether a tool is plainly one that changes nothing. A name that leaves doubt is not."""
    words = words_in(tool)
    if not words or words[:2] == ["check", "in"] or any(map(_WRITING_ARGUMENTS.search, arguments)):
        return False
    if not _MAY_WRITE_TOO.isdisjoint(words):
        return False
    if words[0] in _FIRST_WORDS or words[1:] == ["lookup"]:
        return True
    names_a_read = words[-1] in _LAST_WORDS or not _AFTER_A_PREFIX.isdisjoint(words[1:2])
    return names_a_read and read_name(tool).category not in ("action", "shell")


def _carries_an_answer(tool: str) -> bool:
    """Whether a call that got no result is a structured answer, rather than an action that the program ended on."""
    is_schema = _CLASS_NAME.fullmatch(tool) and read_name(tool).category not in ("action", "shell")
    return bool(is_schema or _ANSWER_TOOL.fullmatch(tool))


class ToolGuard:
    """Knows which tools an SDK will serve: those that it traced in the recording, and those that it announces."""

    def __init__(self, recording: Recording) -> None:
        tools = recording.tools
        calls = [part for turn in recording.turns for part in turn.reply if part.role == "call"]
        traced = {use.call_id for use in tools if use.servable and use.call_id}
        self.wrapped = {use.tool for use in tools if use.servable}
        self.wrapped |= {call.name for call in calls if call.call_id in traced and call.name.endswith((*self.wrapped,))}
        ran = {key for use in tools for key in index_keys(use.tool)}
        self._never_ran = {call.name for call in calls if ran.isdisjoint(search_keys(call.name))}
        hosted = {call.call_id for call in calls if call.hosted}
        self._by_code = [use for use in tools if not (use.turn or use.is_history or use.call_id in hosted)]

    def never_ran(self, tool: str) -> bool:
        """Whether the recorded model called this tool, and nothing answered."""
        return tool in self._never_ran

    def may_do_harm(self, tool: str, arguments: Iterable[str]) -> bool:
        if tool in self.wrapped:
            return False
        return not (only_reads(tool, arguments) or (self.never_ran(tool) and _carries_an_answer(tool)))

    def called_by_code(self, follow_a_turn: bool) -> list[str]:
        """Return the harmful tools that no reply asks for, which ran after a model call or else before any."""
        self._by_code = [use for use in self._by_code if self.may_do_harm(use.tool, use.arguments)]
        return [use.tool for use in self._by_code if use.follows_a_turn == follow_a_turn]

    @staticmethod
    def refusal(tools: Iterable[str]) -> str:
        return (
            f"{', '.join(sorted(set(tools)))} would run for real, and may change something. Have a capybara SDK serve "
            "it (install the SDK, and wrap a tool of your own with `trace`), or allow it with --run-tools"
        )
