"""Times the bundled edge and worker on real Kafka and PostgreSQL, beside the default pipeline. Linux only.

    CAPYBARA_KAFKA_JARS=FOLDER uv run python -m bench.worker

docs/performance.md has the method.
"""

import argparse
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil
import psycopg

from bench import ingest, traffic
from bench.__main__ import print_table
from bench.rig import memory_mb
from bench.session import Cost, cpu_seconds, times
from tests.support import kafka, postgres
from tests.support.process import wait_for

HEADINGS = ("Runs", "Process", "Spans/s", "Per CPU-second", "Against SQLite", "Beside it, for each span")
TOPICS = ("otlp_spans", "otlp_logs")


class Trial(NamedTuple):
    sqlite: Cost
    edge: Cost
    worker: Cost
    writing: float  # the broker's CPU seconds
    reading: float
    database: float
    kept: int  # bytes in Kafka
    stored: int  # and in the database


def database_cpu(db: psycopg.Connection) -> float:
    server = psutil.Process(db.info.backend_pid).parent()
    return cpu_seconds(server.pid)


def trial(folder: Path, load: Path, broker: kafka.Broker, dsn: str) -> Trial:
    """Run one trial. The worker is paused while the edge writes, so that neither slows the other."""
    sqlite, truth = ingest.measure(folder / "sqlite", load), traffic.truth_of(load)
    with ExitStack() as stack:
        for name in TOPICS:
            stack.callback(broker.delete, broker.topic(4, name))
        stack.enter_context(patch.dict(os.environ, KAFKA_BROKERS=broker.address, CAPYBARA_DB=dsn))
        db = stack.enter_context(psycopg.connect(dsn, autocommit=True))
        edge = stack.enter_context(ingest.started(folder / "edge", "-c", "edge"))
        worker = stack.enter_context(ingest.started(folder / "worker", "-c", "worker"))
        worker.wait_for_log("reading otlp_logs")
        pid = worker.process.pid

        def clocks() -> list[float]:
            return [time.monotonic(), cpu_seconds(pid), cpu_seconds(broker.process.pid), database_cpu(db)]

        def has_released_all() -> bool:
            time.sleep(0.1)
            return broker.committed("capybara")[1] == messages

        os.kill(pid, signal.SIGSTOP)
        idle = cpu_seconds(broker.process.pid)
        sent, messages = ingest.until_exit(edge, load), broker.count(*TOPICS)
        before = clocks()
        os.kill(pid, signal.SIGCONT)
        wait_for(has_released_all, "the worker")
        peak_mb = memory_mb(pid, "VmHWM")
        os.kill(pid, signal.SIGTERM)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        seconds, cpu, reading, database = (after - start for start, after in zip(before, clocks(), strict=True))
        ingest.check(folder, truth)
        ((stored,),) = db.execute("SELECT pg_database_size(current_database())")
        worked = Cost(truth["spans"], seconds, cpu, peak_mb)
        return Trial(sqlite, sent, worked, before[2] - idle, reading, database, broker.size(*TOPICS), stored)


def rows(runs: str, trials: list[Trial]) -> Iterator[tuple[str, ...]]:
    """Of each process, the trial in which it took the least CPU time."""
    sqlite = min((each.sqlite for each in trials), key=lambda cost: cost.cpu)
    edge, worker = min(trials, key=lambda each: each.edge.cpu), min(trials, key=lambda each: each.worker.cpu)

    def row(name: str, cost: Cost, beside: str) -> tuple[str, ...]:
        return runs, name, f"{cost.rate:,.0f}", f"{cost.cpu_rate:,.0f}", times(cost.cpu_rate / sqlite.cpu_rate), beside

    def each_span(seconds: float) -> str:
        return f"{seconds / sqlite.spans * 1e6:.0f} µs"

    yield row("one, with SQLite", sqlite, "")
    yield row("edge", edge.edge, f"broker {each_span(edge.writing)} and {edge.kept / sqlite.spans:,.0f} bytes")
    database = f"database {each_span(worker.database)} and {worker.stored / sqlite.spans:,.0f} bytes"
    yield row("worker", worker.worker, f"broker {each_span(worker.reading)}, {database}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.worker", description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the generated traffic")
    parser.add_argument("--trials", type=int, default=2, help="of which the best counts")
    parser.add_argument("--turns", type=int, nargs="+", choices=ingest.RUNS, default=list(ingest.RUNS))
    args = parser.parse_args()
    if not (kafka.JARS and postgres.programs()):
        parser.error("it needs PostgreSQL's programs, and CAPYBARA_KAFKA_JARS: see docs/performance.md")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker, database = kafka.Broker(scratch), postgres.Server()
        stack.callback(database.remove)
        stack.callback(broker.kill)
        broker.start()
        database.start()

        def every_row() -> Iterator[tuple[str, ...]]:
            for turns in args.turns:
                traffic.make(load := scratch / f"load-{turns}", round(ingest.RUNS[turns] * args.scale), turns, "genai")
                folders = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(args.trials))
                trials = [trial(folder, load, broker, database.create_database()) for folder in folders]
                yield from rows(f"{turns}-turn", trials)

        print_table(HEADINGS, every_row())


if __name__ == "__main__":
    main()
