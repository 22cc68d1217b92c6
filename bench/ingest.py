"""Times receive, judge and store through the real command, beside the ceiling on the same traffic.

    uv run python -m bench.ingest [--scale 10] [--traffic FOLDER]

The clock runs from the first request until the process has judged every run and exited. Start-up is left out.
"""

import argparse
import os
import signal
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from bench import ceiling, traffic
from tests.process import Capybara, cli_json

SHAPES = {6: 4000, 50: 200}  # turns: runs
CONVENTIONS = ("genai", "openinference")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def check(folder: Path, truth: dict) -> None:
    """A fast wrong answer is no result."""
    runs = cli_json("runs", cwd=folder)
    found = defaultdict(list)
    for run in runs:
        for finding in run["findings"]:
            found[finding].append(run["id"])
    for key in ("spans", "tokens_in", "tokens_out"):
        assert sum(run[key] for run in runs) == truth[key], key
    assert {k: sorted(v) for k, v in found.items()} == {k: sorted(v) for k, v in truth["planted"].items()}


def measure(requests: Path, truth: dict, scratch: Path) -> dict[str, float]:
    with Capybara(scratch) as running:
        time.sleep(1.5)  # the price table loads in the background
        pid = running.process.pid
        cpu_before, started = cpu_seconds(pid), time.monotonic()
        latency = traffic.send(requests, running.http_port)
        running.process.send_signal(signal.SIGTERM)
        _, status, usage = os.wait4(pid, 0)
        seconds, running.process.returncode = time.monotonic() - started, status
    assert status == 0, running.log
    check(scratch, truth)
    rate = truth["spans"] / (usage.ru_utime + usage.ru_stime - cpu_before)
    return {
        "spans/s": truth["spans"] / seconds,
        "per CPU-s": rate,
        "÷ ceiling": rate / ceiling.spans_per_cpu_second(requests, scratch),
        "p99 ms": latency["p99_ms"],
        "peak MB": usage.ru_maxrss / 1024,
        "store ÷ wire": running.db.stat().st_size / truth["bytes"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    parser.add_argument("--traffic", type=Path, help="keep the generated traffic here, and use it again")
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    args = parser.parse_args()
    cases = {f"{convention}-{turns}": (convention, turns) for turns in SHAPES for convention in CONVENTIONS}
    for number, name in enumerate(name for name in cases if args.only in name):
        convention, turns = cases[name]
        with tempfile.TemporaryDirectory() as scratch:
            runs = int(SHAPES[turns] * args.scale)
            requests = (args.traffic or Path(scratch)) / f"{name}-{runs}"
            figures = measure(requests, traffic.make(requests, runs, turns, convention), Path(scratch))
        if number == 0:
            print(f"{'':18}", *(f"{heading:>13}" for heading in figures))
        print(f"{name:18}", *(f"{v:13,.{0 if v > 10 else 2}f}" for v in figures.values()), flush=True)


if __name__ == "__main__":
    main()
