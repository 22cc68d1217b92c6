"""State shared by the benchmark cases: options, generated traffic, timing and result rows."""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from bench import traffic
from bench.rig import memory_mb
from tests.support.process import family


class Row(NamedTuple):
    """One row of the results table."""

    work: str
    ours: str
    against: str = ""
    ratio: str = ""


@dataclass
class Session:
    """One benchmark run's options, folders and peer programs."""

    scale: float
    stored: int  # spans in the large store
    only: list[str]
    scratch: Path
    kept: Path  # generated traffic
    field: Path | None
    go_capybara: Path | None
    otelcol: Path | None
    ccusage: Path | None

    def wants(self, case: str) -> bool:
        return not self.only or any(part in case for part in self.only)

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def load(self, runs: int, turns: int = 6, convention: str = "genai") -> Path:
        folder = self.kept / f"{convention}-{turns}-{self.scaled(runs)}"
        traffic.make(folder, self.scaled(runs), turns, convention)
        return folder


def missing(option: str) -> str:
    return f"not run: no `{option}`"


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 2}f}×"


def cpu_seconds(pid: int) -> float:
    """Of the process and its children, ended or not."""
    total = 0.0
    for each in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(psutil.Process(each).cpu_times()[:4])
    return total


class Cost(NamedTuple):
    spans: int
    seconds: float
    cpu: float
    peak_mb: float

    @property
    def rate(self) -> float:
        return self.spans / self.seconds

    @property
    def cpu_rate(self) -> float:
        return self.spans / self.cpu

    def __str__(self) -> str:
        return f"{self.rate:,.0f} spans/s, {self.cpu_rate:,.0f} per CPU-s, {self.peak_mb:.0f} MB"


def clocked(pid: int, spans: int, send: Callable[[], dict], finish: Callable[[], object]) -> Cost:
    """From the first request until `finish` returns. If that ends the process, it must not reap it."""
    before = cpu_seconds(pid)
    seconds = send()["acked_s"]
    acknowledged, peak_mb = time.monotonic(), memory_mb(pid, "VmHWM")
    finish()
    return Cost(spans, seconds + time.monotonic() - acknowledged, cpu_seconds(pid) - before, peak_mb)
