"""Finds the recorded tool call that a replayed one stands for."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

from capybara_collector.analysis.calls.tool_aliases import index_keys, search_keys
from capybara_collector.debugger.equivalence import MatchKeys, same_text
from capybara_collector.debugger.match_pool import MatchPool
from capybara_collector.debugger.recording import ToolUse
from capybara_collector.pipeline.jsontext import structure, text_of


class RecordedCalls:
    """Recorded tool calls, each of which is taken once."""

    def __init__(self, uses: Iterable[ToolUse] = ()) -> None:
        self.fresh = MatchPool(uses, _index_keys)
        self._taken = MatchPool[ToolUse]((), _index_keys)

    def find(
        self, tool: str, arguments: str, again: bool = False, prefer: Callable[[ToolUse], bool] | None = None
    ) -> ToolUse | None:
        """Find the first matching call not yet taken. With `again`, a retry may reuse the last one taken."""
        digest = MatchKeys(arguments or "{}")
        keys = [key for name in search_keys(tool) for key in (*digest.lookup_keys(name), name)]

        def matching() -> Iterator[ToolUse]:
            taken = self._taken.candidates(keys, last_first=True) if again else ()
            return (use for use in chain(self.fresh.candidates(keys), taken) if use.is_call(tool, arguments))

        return next(chain(filter(prefer, matching()) if prefer else (), matching()), None)

    def fresh_of(self, tool: str) -> Iterator[ToolUse]:
        """Yield a tool's calls that have not been taken, whatever their arguments."""
        return self.fresh.candidates(("any", key) for key in search_keys(tool))

    def take(self, use: ToolUse) -> None:
        (self.fresh if use in self.fresh else self._taken).remove(use)
        self._taken.add(use)

    def is_taken(self, use: ToolUse) -> bool:
        return use in self._taken


def _index_keys(use: ToolUse) -> Iterator[Hashable]:
    yield use.call_id
    digests = [MatchKeys(each or "{}") for each in use.arguments]
    for name in index_keys(use.tool):
        yield "any", name
        yield from (key for digest in digests for key in digest.index_keys(name)) if digests else [name]


def completes(asked: str, given: str) -> bool:
    """Whether `given` holds the arguments that a model `asked` for, to which a framework may have added defaults."""
    return _holds(structure(asked) or asked, structure(given) or given)


def _holds(asked: Any, given: Any) -> bool:
    if isinstance(asked, dict) and isinstance(given, dict):
        return all(_holds(value, given[key]) for key, value in asked.items() if key in given)
    if isinstance(asked, list) and isinstance(given, list):
        return len(asked) == len(given) and all(map(_holds, asked, given))
    return same_text(text_of(asked), text_of(given))
