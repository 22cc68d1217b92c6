"""A user's own expectations of a run: text in its answer, tool calls, and rubrics for a judge."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from capybara_collector.analysis.answers import answer_in, has_plain_answer
from capybara_collector.analysis.calls.run_failure import outer_spans
from capybara_collector.analysis.calls.tool_aliases import same_tool
from capybara_collector.debugger.golden import Divergence
from capybara_collector.debugger.recorder import final_answer
from capybara_collector.debugger.recording import ToolUse
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.jsontext import dumps, structure
from capybara_collector.store.queries.stored_run import StoredRun

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_DECIMALS = re.compile(r"(?<=\d)\.\d+")
_QUOTES = str.maketrans("‘’“”", "''\"\"")
_TOOL = re.compile(r"\s*([^\s={}]+)\s*(?:=(.*))?", re.DOTALL)


class ToolPattern(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Calls of a tool that have at least these arguments."""

    tool: str
    arguments: dict[str, Any] = {}

    @classmethod
    def parse(cls, text: str) -> "ToolPattern":
        """Parse `refund` or `refund={"id": 7}`. Raises ValueError."""
        if (found := _TOOL.fullmatch(text)) and isinstance(arguments := structure(found[2] or "{}"), dict):
            return cls(found[1], arguments)
        raise ValueError(f"""expected a tool's name, or NAME={{"argument": "value"}}, not {text!r}""")

    def matches(self, use: ToolUse) -> bool:
        given = (structure(each) for each in use.arguments)
        return same_tool(self.tool, use.tool) and (not self.arguments or any(_has(it, self.arguments) for it in given))

    def __str__(self) -> str:
        return f"{self.tool}({dumps(self.arguments)})" if self.arguments else self.tool


class Expectations(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a run must and must not do. It is false if it holds nothing."""

    expect: list[str] = []
    reject: list[str] = []
    rubrics: list[str] = []
    expect_tools: list[ToolPattern] = []
    reject_tools: list[ToolPattern] = []

    def __bool__(self) -> bool:
        return bool(self.reads_answer or self.expect_tools or self.reject_tools)

    @property
    def reads_answer(self) -> bool:
        return bool(self.expect or self.reject or self.rubrics)

    def validate(self) -> None:
        """Raise CapybaraError if one of them is blank, or no run could meet them all."""
        tools = [each.tool for each in (*self.expect_tools, *self.reject_tools)]
        if not all(text.strip() for text in (*self.expect, *self.reject, *self.rubrics, *tools)):
            raise CapybaraError("an expectation is blank, so it would test nothing")
        both = [text for text in self.reject if any(says(each, text) for each in self.expect)]
        both += [str(each) for each in self.reject_tools if each in self.expect_tools]
        if both:
            raise CapybaraError(f"{both[0]!r} is both expected and rejected, so no run could pass")

    def unmet(self, answer: str, uses: Sequence[ToolUse]) -> Iterator[Divergence]:
        """Yield how an answer and its tool calls fail these, rubrics aside."""
        for text in self.expect:
            if not says(answer, text):
                yield Divergence("expected text", text, text, answer)
        yield from (Divergence("rejected text", text) for text in self.reject if says(answer, text))
        for pattern in self.expect_tools:
            if not any(map(pattern.matches, uses)):
                yield Divergence("expected call", str(pattern))
        for pattern in self.reject_tools:
            if any(map(pattern.matches, uses)):
                yield Divergence("forbidden call", str(pattern))


def rubric_from(comment: str) -> str:
    """Word a score's comment as a rubric. It may describe the fault, or what was wanted."""
    return (
        f"A reviewer commented on an earlier answer to this question: {dumps(comment)}. "
        "Does this answer do what the reviewer wanted, and avoid any fault that they named?"
    )


def given_answer(stored: StoredRun) -> str:
    """What the agent returned, where that was recorded, as its code may change the model's last reply."""
    for step in outer_spans(stored.run):
        if has_plain_answer(step):
            return "\n".join(part.body.text or "" for part in answer_in(stored.outputs(step.span)))
    return final_answer(stored)


def says(answer: str, text: str) -> bool:
    """Whether the answer holds the text, whatever the case and spacing. `1,250.50` is `1250.5`, and holds no `250`."""
    wanted = _plain(text)
    before = r"(?<!\d)(?<!\d\.)" if wanted[:1].isdigit() else ""
    after = r"(?!\.?\d)" if wanted[-1:].isdigit() else ""
    return re.search(before + re.escape(wanted) + after, _plain(answer)) is not None


def _plain(text: str) -> str:
    text = _THOUSANDS.sub("", " ".join(text.casefold().translate(_QUOTES).replace("**", "").split()))
    return _DECIMALS.sub(lambda found: found[0].rstrip("0").rstrip("."), text)


def _has(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(key in given and _has(given[key], wanted[key]) for key in wanted)
    return bool(given == wanted)
