"""Measures the precision and recall of detectors against labelled runs."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.userfiles import read_json


class LabelledRun(Struct):
    """A run, and the finding types that it should have."""

    run: str
    expect: list[str]
    why: Any = ""


class Labels(Struct):
    """The contents of a labels file."""

    cases: list[LabelledRun]
    types: list[str] = []  # those to score


class Found(Struct):
    """The findings of one run."""

    summaries: dict[str, str] = {}  # by type
    replaced: set[str] = set()  # the types that a better finding stands for: neither a miss nor a false alarm

    def covers(self, type_: str) -> bool:
        return type_ in self.summaries or type_ in self.replaced


class Mistake(Struct):
    """A run in which a finding was missed or wrongly raised."""

    run: str
    detail: str  # a miss's `why`, or a false alarm's summary


class DetectorAccuracy(Struct):
    """The precision and recall of one finding type, counted in runs. A ratio of 0 to 0 is reported as 1."""

    type: str
    precision: float
    recall: float
    f1: float
    hits: int
    misses: list[Mistake]
    false_alarms: list[Mistake]


def read_labels(path: Path) -> Labels:
    """Read and validate a labels file. Types are lower-cased, and `types` defaults to all that are expected."""
    try:
        labels = msgspec.convert(read_json(path), Labels)
    except msgspec.ValidationError as error:
        raise CapybaraError(f'{path}: {error}. Expected {{"cases": [{{"run": ID, "expect": [TYPE]}}]}}.') from None
    seen: dict[str, list[str]] = {}
    for case in labels.cases:
        case.run, case.expect = case.run.strip(), sorted(_tidy(case.expect))
        if seen.setdefault(case.run, case.expect) != case.expect:
            raise CapybaraError(f"{path}: the run {case.run!r} is labelled twice, differently")
    labels.cases = list({case.run: case for case in labels.cases}.values())
    labels.types = _tidy(labels.types or sorted(name for case in labels.cases for name in case.expect))
    if not labels.cases or not labels.types:
        raise CapybaraError(f"{path}: nothing to score: it needs `cases`, and `types` unless a case expects one")
    return labels


def _tidy(types: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name.strip().lower() for name in types))


def check_types(path: Path, labels: Labels, known: Collection[str]) -> None:
    """Raise CapybaraError if the labels name a finding type that is not in `known`."""
    for name in (*labels.types, *(name for case in labels.cases for name in case.expect)):
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The types are {', '.join(sorted(known))}."
            raise CapybaraError(f"{path}: {name!r} is not a type of finding. {hint}")


def accuracy_by_type(labels: Labels, found: Mapping[str, Found]) -> list[DetectorAccuracy]:
    """The accuracy of each finding type, given what was found in each labelled run."""
    return [_accuracy(name, labels.cases, found) for name in labels.types]


def _accuracy(name: str, cases: list[LabelledRun], found: Mapping[str, Found]) -> DetectorAccuracy:
    expected = [case for case in cases if name in case.expect]
    misses = [Mistake(case.run, str(case.why or "")) for case in expected if not found[case.run].covers(name)]
    unexpected = ((case.run, found[case.run].summaries) for case in cases if name not in case.expect)
    alarms = [Mistake(run, summaries[name]) for run, summaries in unexpected if name in summaries]
    hits = len(expected) - len(misses)
    precision, recall = _ratio(hits, len(alarms)), _ratio(hits, len(misses))
    return DetectorAccuracy(name, precision, recall, _ratio(2 * hits, len(misses) + len(alarms)), hits, misses, alarms)


def _ratio(right: int, wrong: int) -> float:
    return right / (right + wrong) if wrong else 1.0
