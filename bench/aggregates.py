"""Times `stats`, `compare`, `cost` and `findings --group` on a very large store, in SQLite and PostgreSQL.

    uv run python -m bench.aggregates [--spans N] [--database sqlite|postgres] [--keep FOLDER]

Ingesting ten million spans takes too long, so a small store is ingested and its summaries are multiplied by SQL, each
copy with its own times, costs, sessions and users. The spans are not copied: of these commands, only `compare` reads
any, for the answers of the latest runs.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import traffic
from capybara_collector.pipeline.storage.location import Dsn, Location
from capybara_collector.store.database import Database
from capybara_collector.store.location import spelled
from capybara_collector.store.schema.rollups import SOURCES
from capybara_collector.store.write import rollups
from tests.support import postgres, stores
from tests.support.process import CAPYBARA

RUNS = 500
COMMANDS = (
    "runs --limit 1",
    "stats",
    *(f"stats --by {keys}" for keys in ("day", "version,environment", "model", "tool", "finding", "user", "session")),
    "compare version=v0 version=v1",
    "cost",
    *(f"cost --by {keys}" for keys in ("day", "model", "session", "run")),
    "findings --group",
    "stats --where tenant=t7",
    "stats --by tenant",
    "runs --where tenant=t7",
)
_DAYS_NS = 30 * 86400 * 10**9


def _columns(db: Database, table: str) -> list[str]:
    if isinstance(db.location, Dsn):
        query = "SELECT attname FROM pg_attribute WHERE attrelid = CAST(? AS regclass) AND attnum > 0"
    else:
        query = "SELECT name FROM pragma_table_info(?)"
    return [name for (name,) in db.execute(query, [table]) if name != "arrival"]


def _multiply(db: Database, copies: int) -> None:
    """Add copies of every run, which go back over thirty days."""
    last = db.value("SELECT MAX(id) FROM runs")
    db.execute("UPDATE runs SET version = 'v' || (id % 2)")
    db.execute("INSERT INTO scores SELECT id, 'helpful', '', 'app', '', 1, id % 5, '', '' FROM runs WHERE id % 3 = 0")
    db.execute("CREATE TEMP TABLE copies (n BIGINT)")
    db.load("copies", ["n"], [(n,) for n in range(1, copies + 1)])
    for table in ("runs", "dimensions", "calls", "spending", "findings", "scores"):
        own = "id" if table == "runs" else "run"
        key = f"({own} + n * {last})"
        noise, earlier = f"({key} * 2654435761 % 999983)", f"n * {_DAYS_NS // copies}"
        changed = {
            own: key,
            "trace": "SUBSTR(trace, 1, 24) || (10000000 + n)",
            **{name: f"{name} - {earlier}" for name in ("start_ns", "time_ns")},
            "end_ns": f"end_ns - {earlier} + {noise} * 97",
            "slot": f"slot - {earlier} / 900000000000",
            "session": f"'session-' || ({key} / 4)",
            "user_id": f"'user-' || ({key} / 4 * 7919 % 20011)",
            "environment": f"CASE WHEN {key} % 10 = 0 THEN 'staging' ELSE 'production' END",
            "attributes": f"attributes || 'tenant\tt' || ({noise} % 100) || '\t\n'",
            "question": f"CASE WHEN n % 10 = 0 THEN question ELSE question / 2 + {key} END",
            **{name: f"{name} + {noise} % 500" for name in ("tokens_in", "tokens_out")},
            **{name: f"{name} * (1 + {noise} % 500 / 1e3)" for name in ("priced_usd", "input_usd", "output_usd")},
        }
        names = _columns(db, table)
        values = ", ".join(changed.get(name, name) for name in names)
        db.execute(
            f"INSERT INTO {table} ({', '.join(names)}) SELECT {values} FROM copies CROSS JOIN {table} ORDER BY n, {own}"
        )
    rollups.mark_changed(db, [1], SOURCES)


def build(folder: Path, store: Location, spans: int) -> None:
    traffic.make(load := folder / "traffic", RUNS, 6, "genai")
    requests = [ExportTraceServiceRequest.FromString(path.read_bytes()) for path in sorted(load.glob("*.pb"))]
    stores.pass_through(folder, requests, stores.PRICED | {"detect": {}}, stores.exporter_of(store))
    with stores.writing(store) as writer:
        with writer.db.transaction():
            _multiply(writer.db, spans // traffic.truth_of(load)["spans"])
        while writer.refresh(everything=True):
            pass
        writer.db.execute("ANALYZE" if isinstance(store, Dsn) else "SELECT 1")


def measure(folder: Path, store: Location) -> Iterator[str]:
    """The best of three runs of each command. The CPU time and the memory are the command's, not the server's."""
    environment = os.environ | {"HOME": str(folder), "CAPYBARA_DB": spelled(store), "PYTHONDONTWRITEBYTECODE": ""}
    for command in COMMANDS:
        timed = ["/usr/bin/time", "-f", "%e %U %S %M", CAPYBARA, *command.split()]
        done = [subprocess.run(timed, env=environment, capture_output=True, text=True, check=True) for _ in range(3)]
        assert done[0].stdout.count("\n") > 1, command
        wall, user, system, kilobytes = min([*map(float, each.stderr.split()[-4:])] for each in done)
        yield f"| `{command}` | {wall:.2f} s | {user + system:.2f} s | {kilobytes / 1024:.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spans", type=int, default=10**7)
    parser.add_argument("--database", choices=postgres.DATABASES, default="sqlite")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the SQLite store here, and use it again")
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store: Location = folder / "capybara.db"
        if args.database == "postgres":
            stack.callback((server := postgres.Server()).remove)
            server.start()
            store = Dsn(server.create_database())
        if not (isinstance(store, Path) and store.exists()):
            build(folder, store, args.spans)
        print("| Command | Wall | CPU | Memory |\n|---|---|---|---|")
        for row in measure(folder, store):
            print(row, flush=True)


if __name__ == "__main__":
    main()
