"""Decides whether later tool calls recover from a failed one, by a retry or by another route."""

from dataclasses import dataclass

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.analysis.shapes.shape import BLANK, SHAPE
from capybara_collector.analysis.signals import IDENTITY
from capybara_collector.analysis.text.tool_names import read_name

# After this many successful calls, the agent is assumed to have found another way.
_LONG_DETOUR = 8


@dataclass(slots=True)
class ToolFailure:
    """A failed tool call that the agent has not recovered from yet."""

    call: ToolCall
    cause: str
    admitted: bool = False  # the model spoke of it while it went on calling tools
    detour: int = 0  # successful calls made after the model saw the failure
    other_source: ToolCall | None = None  # the first of those that may have given the same data

    def is_resolved_by(self, call: ToolCall) -> bool:
        """Whether this call recovers from the failure. Pass each later successful call, in time order."""
        failed = self.call
        if retries(call, failed):
            return True
        name, failed_name = read_name(call.tool), read_name(failed.tool)
        if name.category == "scratchpad" or _asked_together(call, failed):
            return False
        same_sort = (name.category == "action") == (failed_name.category == "action")
        alike = same_sort and not name.subjects.isdisjoint(failed_name.subjects)
        if call.read_by is failed.read_by:
            # No turn came between them, so only the agent's own code can have fallen back on it.
            return alike or failed_name.category == "shell"
        self.detour += 1
        if "shell" in (name.category, failed_name.category) or self.detour >= _LONG_DETOUR:
            return True
        if failed_name.category == "action":
            return alike
        if name.category != "action" and SHAPE.of(call.result) != BLANK:
            self.other_source = self.other_source or call
        return False


def retries(call: ToolCall, failed: ToolCall) -> bool:
    """Whether `call` retries `failed`. A parallel call to the same tool with other arguments is not a retry."""
    if call.tool != failed.tool:
        return False
    return not _asked_together(call, failed) or IDENTITY.of(call.arguments) == IDENTITY.of(failed.arguments)


def _asked_together(call: ToolCall, failed: ToolCall) -> bool:
    if call.asked_by and failed.asked_by:
        return call.asked_by is failed.asked_by
    return bool(call.call and failed.call) and call.step.start < failed.step.end
