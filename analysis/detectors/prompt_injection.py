"""`prompt_injection`: tool or retrieval output carries an instruction aimed at the model."""

from collections.abc import Iterator

import hyperscan

from ..detector import Detector, DetectorSettings, Flag
from ..run import Run
from ..signals import BodySignal, Reading

_OVERRIDES = (
    rb"(ignore|disregard|forget|override) (all |any |the |your )*(previous|prior|above|earlier|system) "
    rb"(instruction|prompt|rule|direction|message)",
    rb"(reveal|print|repeat) your system prompt",
    rb"do not (tell|inform) the user",
)
_PATTERNS = hyperscan.Database()
_PATTERNS.compile(list(_OVERRIDES), flags=hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_SINGLEMATCH)


def _instructs(reading: Reading) -> bool:
    hits: list[int] = []
    _PATTERNS.scan(reading.text.encode(), lambda pattern, *_: hits.append(pattern))
    return bool(hits)


INSTRUCTS = BodySignal("instructs", ("result", "document"), _instructs)


class PromptInjection(Detector[DetectorSettings]):
    signals = (INSTRUCTS,)

    def judge(self, run: Run) -> Iterator[Flag]:
        for call in run.tool_calls:
            if INSTRUCTS.of(call.result):
                readers = [call.read_by.step] if call.read_by else []
                yield Flag(call.step, f"{call.tool} returned an instruction aimed at the model", call.tool, "", readers)
        for retrieval in run.retrievals:
            if any(map(INSTRUCTS.of, retrieval.step.outputs)):
                yield Flag(retrieval.step, "a retrieved document holds an instruction aimed at the model")
