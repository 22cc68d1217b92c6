"""Counts what an import read, and reports what it could not."""

import os
import sys
from collections import Counter

from msgspec import Struct

from capybara_collector.cli.render.progress import show_status
from capybara_collector.pipeline.telemetry.logs import printable
from capybara_collector.report.units import plural

_PROBLEMS_LISTED = 100
_NAMES_SHOWN = 5


class Problem(Struct):
    """A file or line that could not be imported."""

    file: str
    line: int | None
    message: str


class Summary(Struct):
    """The result of an import, as `import --json` prints it."""

    store: str = ""
    files: int = 0
    runs: int = 0
    erased_runs: int = 0  # left out, because `prune` erased them
    spans: int = 0
    skipped: list[str] = []  # files of no known format
    without_runs: list[str] = []  # files of a known format that gave no agent run
    unknown_line_types: dict[str, int] = {}
    problem_count: int = 0
    problems: list[Problem] = []  # only the first _PROBLEMS_LISTED

    def report(self, name: str, line: int, message: str) -> None:
        """Count a problem, and print it at once."""
        self.problem_count += 1
        show_status("")
        if self.problem_count <= _PROBLEMS_LISTED:
            self.problems.append(Problem(printable_path(name), line or None, message))
        print(printable(f"{name}:{line}: {message}" if line else f"{name}: {message}"), file=sys.stderr)

    def remarks(self) -> list[str]:
        """What was left out without being an error."""
        remarks = []
        if self.erased_runs:
            remarks.append(f"Left out {plural(self.erased_runs, 'run')} that `capybara prune` erased.")
        if self.unknown_line_types:
            counts = Counter(self.unknown_line_types)
            named = [f"{name[:40]} ({count:,})" for name, count in counts.most_common()]
            remarks.append(f"Passed over {plural(counts.total(), 'line')} of unknown types: {some_of(named)}.")
        return list(map(printable, remarks))


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def printable_path(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
