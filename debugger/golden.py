"""Golden files: a snapshot of a run's tool calls, findings and numbers, to compare later runs with."""

from collections.abc import Hashable, Iterable, Iterator
from hashlib import sha256
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.analysis.secrets.leaks import default_scanner
from capybara_collector.analysis.text.figures import claims_in
from capybara_collector.analysis.text.numbers import numbers_in
from capybara_collector.debugger.equivalence import MatchKeys, same_arguments, same_text
from capybara_collector.debugger.match_pool import MatchPool
from capybara_collector.debugger.recorder import final_answer, tool_uses
from capybara_collector.debugger.recording import ToolUse
from capybara_collector.pipeline.jsontext import dumps
from capybara_collector.store.reader import FindingRow, Reader, RunRow


class FindingKey(Struct, frozen=True, order=True, omit_defaults=True):
    """A finding's type and tool, which identify it across runs."""

    type: str
    tool: str = ""

    def __str__(self) -> str:
        return f"{self.type} on {self.tool}" if self.tool else self.type


class GoldenCall(Struct, eq=False):
    """One tool call in a golden file."""

    tool: str
    input: Any = ""  # text, as is `output`; a file written by hand may have the JSON itself
    output: Any = ""
    failed: bool | None = None
    hash: str = ""
    span_id: str = ""

    @property
    def shown(self) -> str:
        return f"{self.tool}({_text(self.input)})"


class Golden(Struct, kw_only=True, omit_defaults=True):
    """The contents of a golden file.

    The Go capybara's files have no `findings` or `figures`, and cover only part of the run if `span` is set.
    """

    run: str | None = None
    span: str | None = None
    source: str | None = None
    tools: list[GoldenCall] | None
    findings: list[FindingKey] | None = None
    figures: list[str] | None = None


class Divergence(Struct, frozen=True):
    """One way in which a run fails a golden file or a regression case."""

    kind: str
    subject: str
    expected: str | None = None
    actual: str | None = None


def golden_of(store: Reader, row: RunRow) -> Golden:
    stored = store.load(row.key)
    return Golden(
        run=row.id,
        source=row.source,
        tools=[_call(use) for use in tool_uses(stored)],
        findings=finding_keys(store.findings(row.key)),
        figures=[claim.written for claim in claims_in(final_answer(stored))],
    )


def indented_json(document: Struct) -> bytes:
    """Encode a document as indented JSON, which is easy to review in a diff."""
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def finding_keys(findings: Iterable[FindingRow]) -> list[FindingKey]:
    return sorted({FindingKey(finding.type, finding.tool) for finding in findings})


def check_run(golden: Golden, store: Reader, row: RunRow) -> list[Divergence]:
    """Return how a run differs from a golden. The order of calls and the wording of the answer are ignored."""
    actual = golden_of(store, row)
    found = list(_in_calls(golden, actual.tools or []))
    if golden.findings is not None:
        was, now = set(golden.findings), set(actual.findings or ())
        found += [Divergence("new finding", str(each)) for each in sorted(now - was)]
        found += [Divergence("finding gone", str(each)) for each in sorted(was - now)]
    if golden.figures is not None:
        answer = final_answer(store.load(row.key))
        stated, kept = values_in(answer), values_in("; ".join(golden.figures))
        found += [Divergence("figure gone", each) for each in golden.figures if not values_in(each) & stated]
        found += [Divergence("new figure", each) for each in actual.figures or () if not values_in(each) & kept]
    return found


def values_in(text: str) -> set[float]:
    """Return the numbers in a text, however they are written: 1,250.50 is 1250.5."""
    return {value for number in numbers_in(text) for value in number.values}


def _call(use: ToolUse) -> GoldenCall:
    arguments = use.arguments[-1] if use.arguments else ""
    output = use.failure.message if use.failure else use.result or ""
    return GoldenCall(use.tool, arguments, output, use.failure is not None, _hash(use.tool, arguments), use.spans[0])


def _hash(tool: str, arguments: str) -> str:
    return sha256(f"{tool}\0{arguments}".encode()).hexdigest()


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def _in_calls(golden: Golden, calls: list[GoldenCall]) -> Iterator[Divergence]:
    left = MatchPool(calls, _index_keys)
    for wanted in map(_masked, golden.tools or ()):
        by_input, by_both = _lookup_keys(wanted)
        if not (first := next((call for call in left.candidates(by_input) if _same_call(wanted, call)), None)):
            yield Divergence("not called", wanted.shown)
            continue
        likely = chain([first], left.candidates(by_both))
        match = next((call for call in likely if _same_outcome(wanted, call) and _same_call(wanted, call)), None)
        left.remove(match or first)
        if not match:
            yield Divergence("output changed", wanted.shown, _outcome(wanted), _outcome(first))
    if not golden.span:
        order = {tool: place for place, tool in enumerate(dict.fromkeys(call.tool for call in calls))}
        yield from (Divergence("not in golden", call.shown) for call in sorted(left, key=lambda call: order[call.tool]))


def _index_keys(call: GoldenCall) -> Iterator[Hashable]:
    arguments = call.input or "{}"
    yield from MatchKeys(arguments).index_keys(call.tool)
    yield from MatchKeys(arguments, call.output).index_keys((call.tool, call.failed))
    yield from (call.tool, (call.tool, call.hash))


def _lookup_keys(wanted: GoldenCall) -> tuple[list[Hashable], Iterator[Hashable]]:
    """Return the pool keys for calls that may match `wanted` by input, and by both input and outcome."""
    tool = wanted.tool
    if not wanted.input and wanted.hash:
        by_hash: list[Hashable] = [tool if wanted.hash.lower() == _hash(tool, "") else (tool, wanted.hash.lower())]
        return by_hash, iter(by_hash)
    by_input = MatchKeys(arguments := wanted.input or "{}").lookup_keys(tool)

    def by_both() -> Iterator[Hashable]:
        digest = MatchKeys(arguments, wanted.output)
        for failed in (False, True) if wanted.failed is None else (wanted.failed,):
            yield from digest.lookup_keys((tool, failed))
        if wanted.failed is None and not wanted.output:
            yield from by_input

    return by_input, by_both()


def _masked(call: GoldenCall) -> GoldenCall:
    """Mask secrets in a golden call. The Go capybara's files contain them, but the store and our output must not."""
    given, output = (default_scanner().mask(_text(each).encode(errors="replace")) for each in (call.input, call.output))
    return replace(call, input=given.decode(), output=output.decode())


def _same_call(wanted: GoldenCall, call: GoldenCall) -> bool:
    if wanted.input or not wanted.hash:
        return same_arguments(_text(wanted.input), call.input)
    # With no input, a hash either stands for it or says that none was recorded.
    return wanted.hash.lower() in (call.hash, _hash(call.tool, ""))


def _same_outcome(wanted: GoldenCall, call: GoldenCall) -> bool:
    if wanted.failed is None and call.failed and not wanted.output:
        return True  # The Go tool keeps nothing of a failure.
    return wanted.failed in (None, call.failed) and same_text(_text(wanted.output), call.output)


def _outcome(call: GoldenCall) -> str:
    return ("failed: " if call.failed else "") + _text(call.output)
