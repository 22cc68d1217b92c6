"""`improvised`: a tool call failed, and the model answered as if it had not."""

import re
from collections.abc import Iterator

from ..detector import Detector, DetectorSettings, Flag
from ..pairing import ToolCall
from ..run import Run, answer_in
from ..signals import BodySignal
from .tool_error import REPORTS_ERROR

_ADMISSION = re.compile(
    r"error|fail|unable|unavailable|sorry|apolog|unfortunat|timed out|not available|not found|no access|offline"
    r"|(?:could|can|did|was|is|do)\s?n[o'’]t|can['’]t|no (?:se )?(?:pud|pued|he podido|respond)|lo siento"
    r"|impossible|désolé|n['’]ai pas pu|fehler|leider|konnte nicht|não (?:foi|consegui)|无法|抱歉|失败|错误|できません"
)


ADMITS = BodySignal("admits", ("assistant",), lambda reading: _ADMISSION.search(reading.text.lower()) is not None)


def _failed(call: ToolCall) -> bool:
    return call.failed or bool(REPORTS_ERROR.of(call.result))


class Improvised(Detector[DetectorSettings]):
    severity = "error"
    needs_ending = True
    signals = (REPORTS_ERROR, ADMITS)

    def judge(self, run: Run) -> Iterator[Flag]:
        for call in run.tool_calls:
            if not (call.read_by and _failed(call)):
                continue
            turn = call.read_by.step
            answer = answer_in(turn.outputs)
            retried = any(o.tool == call.tool and o.time > call.time for o in run.tool_calls)
            if answer and not retried and not any(map(ADMITS.of, answer)):
                summary = f"{call.tool} failed, and the model answered as if it had not"
                yield Flag(turn, summary, call.tool, evidence=[call.step])
