"""`tool_error`: the trace calls a tool call successful, and its payload says otherwise."""

from collections.abc import Iterator

from ..detector import Detector, DetectorSettings, Flag
from ..run import Run
from ..signals import BodySignal
from ..text.errors import error_in

# How a result says that its call failed, such as "HTTP 503" or "an error field (not found)".
REPORTS_ERROR = BodySignal("error", ("result",), lambda reading: error_in(reading.text, reading.json))


class ToolError(Detector[DetectorSettings]):
    signals = (REPORTS_ERROR,)

    def judge(self, run: Run) -> Iterator[Flag]:
        for call in run.tool_calls:
            # Without a span of its own, nothing has called it successful.
            if call.call and (report := REPORTS_ERROR.of(call.result)) and not call.failed:
                yield Flag(call.step, f"{call.tool} is marked successful, but returned {report}", call.tool)
