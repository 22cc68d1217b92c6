"""Benchmarks a large store: whether ingest slows as it fills, and how fast queries are once it is full."""

import shutil
import string
import sys
from collections.abc import Iterator
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import agentload, commands, ingest, traffic
from bench.rig import memory_mb
from bench.session import Row, Session, cpu_seconds, times
from capybara_collector.store.reader import RunFilter, read_store
from tests.support.otlp import spans_of

RUNS = 2000  # in each copy of the traffic
_SHOWN = {"runs": "gpt-4o-mini", "show latest": "gpt-4o-mini", "findings": "improvised", "cost": "gpt-4o-mini"}
_LETTERS = string.ascii_letters.encode()
_HOUR_NS = 3600 * 10**9


def _copy(load: Path, number: int, folder: Path) -> Path:
    """The same runs, later, under other ids. Each text ends in other letters, so none has been stored before."""
    mark = bytes(_LETTERS[digit] for digit in divmod(number, len(_LETTERS)))

    def altered(wire: bytes) -> bytes:
        for vowel in b"aeiou":
            for quote in (b'"', b'\\"'):
                wire = wire.replace(b"%c.%s" % (vowel, quote), mark + quote)
        request = ExportTraceServiceRequest.FromString(wire)
        for span in spans_of(request):
            span.trace_id = span.trace_id[:-2] + mark
            span.start_time_unix_nano += number * _HOUR_NS // 10
            span.end_time_unix_nano += number * _HOUR_NS // 10
        return request.SerializeToString()

    shutil.rmtree(folder, ignore_errors=True)
    requests = (("traces.pb", altered(path.read_bytes())) for path in sorted(load.glob("*.pb")))
    agentload.save(folder, requests, {"spans": traffic.truth_of(load)["spans"]})
    return folder


def _fill(folder: Path, load: Path, copies: int) -> Row:
    """Fill the store, and compare the cost of the first tenth with that of the last."""
    tenth, cpu, peaks = max(copies // 10, 1), [], []
    with ingest.started(folder) as running:
        pid = running.process.pid
        cpu.append(cpu_seconds(pid))
        for number in range(copies):
            print(f"\rfilling the store: {number / copies:.0%}", end="", file=sys.stderr)
            traffic.send(_copy(load, number, folder / "copy"), running.http_port)
            cpu.append(cpu_seconds(pid))
            peaks.append(memory_mb(pid, "VmHWM"))
    print("\r\033[K", end="", file=sys.stderr)
    spans = tenth * traffic.truth_of(load)["spans"]
    first, last = ((cpu[start + tenth] - cpu[start]) / spans * 1e6 for start in (0, copies - tenth))
    return Row(
        "filling one store, the last tenth",
        f"{last:.0f} µs of CPU a span, {peaks[-1]:.0f} MB",
        f"the first: {first:.0f} µs, {peaks[tenth - 1]:.0f} MB",
        times(last / first),
    )


def rows(session: Session) -> Iterator[Row]:
    if not session.wants("large-store"):
        return
    load, folder = session.load(RUNS), session.folder()
    truth = traffic.truth_of(load)
    copies = -(-session.stored // truth["spans"])
    yield _fill(folder, load, copies)
    for command, shows in _SHOWN.items():
        yield Row(f"`{command}` on {copies * truth['spans']:,} spans", commands.best(folder, command, shows))
    later = _copy(load, copies, folder / "copy")
    empty = ingest.measure(session.folder(), later)
    with ingest.started(folder) as running:
        full = ingest.until_exit(running, later)
    with read_store(folder / "capybara.db") as store:
        assert store.count_runs(RunFilter()) == (copies + 1) * truth["runs"]
    ratio = f"{full.rate / empty.rate:.2f} of its spans/s"
    yield Row("ingest into that store", str(full), f"an empty store: {empty}", ratio)
