"""Whether the calls that follow a failed one make up for it."""

from dataclasses import dataclass

from capybara_collector.analysis.pairing import ToolCall
from capybara_collector.analysis.shapes.shape import BLANK, SHAPE
from capybara_collector.analysis.signals import IDENTITY
from capybara_collector.analysis.text.tool_names import read_name

# After this many calls that worked, the agent has found another way.
_LONG_DETOUR = 8


@dataclass(slots=True)
class Failure:
    call: ToolCall
    cause: str
    detour: int = 0  # calls that worked, made in the knowledge of it
    other_source: ToolCall | None = None  # the first of those that may have given the same data

    def is_settled_by(self, call: ToolCall) -> bool:
        """Takes each later call that worked, in time order."""
        failed = self.call
        if retries(call, failed):
            return True
        name, lost = read_name(call.tool), read_name(failed.tool)
        if name.job == "aside" or _asked_together(call, failed):
            return False
        alike = (name.job == "action") == (lost.job == "action") and not name.subjects.isdisjoint(lost.subjects)
        if call.read_by is failed.read_by:
            # No turn came between them, so only the agent's own code can have fallen back on it.
            return alike or lost.job == "shell"
        self.detour += 1
        if "shell" in (name.job, lost.job) or self.detour >= _LONG_DETOUR:
            return True
        if lost.job == "action":
            return alike
        if name.job != "action" and SHAPE.of(call.result) != BLANK:
            self.other_source = self.other_source or call
        return False


def retries(call: ToolCall, failed: ToolCall) -> bool:
    """One tool called twice at once is asked two things, unless the arguments are the same."""
    if call.tool != failed.tool:
        return False
    return not _asked_together(call, failed) or IDENTITY.of(call.arguments) == IDENTITY.of(failed.arguments)


def _asked_together(call: ToolCall, failed: ToolCall) -> bool:
    if call.asked_by and failed.asked_by:
        return call.asked_by is failed.asked_by
    return bool(call.call and failed.call) and call.step.start < failed.step.end
