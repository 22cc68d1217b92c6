"""Shows what a span costs as one run grows, through the real command with every detector on.

    uv run python -m bench.long_run [--turns 100 1000 10000]

Each turn carries only its new messages, as a coding agent's log does, so the bytes per span stay the same. Every
length gets the same number of turns in all: short runs are sent one after another. Start-up is left out.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import yaml
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from bench.agentload import TOOLS, Prose
from bench.rig import memory_mb
from bench.session import cpu_seconds
from tests.support.otlp import calls, llm, returns, root, says, tool, traces
from tests.support.process import Capybara, cli_json

BATCH = 64
EPISODE = 100  # turns: each has a user's question, a loop and a cache miss, so that findings grow with the run
DETECTORS = {
    "budget": {"max_cost_usd": 1e6, "max_tokens": 10**12, "max_turns": 50, "max_duration": "1000h"},
    "rules": {
        "define": [
            {"name": "drops_table", "when": {"kind": "tool", "input": "(?i)drop table"}},
            {"name": "mail_after_search", "sequence": ["search_*", "send_email"]},
        ]
    },
}
PIPELINE = {
    "receivers": {"otlp": {"protocols": {"http": {"endpoint": "${env:CAPYBARA_OTLP_HTTP}"}}}},
    "processors": {"normalise": None, "price": None, "redact": None, "detect": {"detectors": DETECTORS}},
    "exporters": {"sqlite": None},
    "service": {
        "pipelines": {
            "traces": {
                "receivers": ["otlp"],
                "processors": ["normalise", "price", "redact", "detect"],
                "exporters": ["sqlite"],
            }
        }
    },
}


def one_run(trace: str, turns: int, prose: Prose) -> Iterator[Span]:
    news, name, arguments, result = [], "", {}, {}
    for turn in range(turns):
        phase, call_id = turn % EPISODE, f"call_{turn}"
        if phase == 0:
            news.append(says("user", prose(15, 60)))
        if not 40 < phase < 45:
            name, arguments, result = prose.rng.choice(TOOLS), {"query": prose(3, 9)}, {"body": prose(50, 200)}
        cached = {"gen_ai.usage.cache_read.input_tokens": 0 if phase == 70 else 9000}
        at = {"trace": trace, "at": 2 * turn + 1}
        yield llm("chat", news, calls(name, arguments, call_id), tokens=(9500, 40), extra=cached, id=f"m{turn}", **at)
        at["at"] += 1
        yield tool(name, arguments, result, extra={"gen_ai.tool.call.id": call_id}, id=f"t{turn}", **at)
        news = [returns(result, call_id)]
    yield root(trace=trace, took=2 * turns + 1)


def measure(turns: int, runs: int, seconds: float, folder: Path) -> tuple[float, float]:
    """CPU microseconds per span, and peak megabytes."""
    prose = Prose(random.Random(1))
    spans = (span for number in range(runs) for span in one_run(f"run {number}", turns, prose))
    requests = [traces(*batch) for batch in iter(lambda: list(islice(spans, BATCH)), [])]
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(PIPELINE))
    with Capybara(folder, "-c", "pipeline.yaml") as running:
        assert running.post(traces(*one_run("warm-up", 2, prose))) == 200
        time.sleep(2)
        pid = running.process.pid
        before = cpu_seconds(pid)
        for request in requests:
            assert running.post(request) == 200
            time.sleep(seconds / len(requests))
        peak_mb = memory_mb(pid, "VmHWM")
        running.process.send_signal(signal.SIGTERM)
        _, running.process.returncode, usage = os.wait4(pid, 0)
    assert running.process.returncode == 0, running.log

    count = runs * (2 * turns + 1)
    assert sum(run["spans"] for run in cli_json("runs", cwd=folder)) == count + 5
    found = [finding["type"] for finding in cli_json("findings", cwd=folder)]
    assert (found.count("loop"), found.count("budget")) == (runs * turns // EPISODE, runs), found
    return (usage.ru_utime + usage.ru_stime - before) / count * 1e6, peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--turns", type=int, nargs="+", default=[100, 1000, 10_000], help=f"multiples of {EPISODE}")
    parser.add_argument("--seconds", type=float, default=20, help="spread over this long, so that open runs are judged")
    args = parser.parse_args()
    if any(turns <= 0 or turns % EPISODE for turns in args.turns):
        parser.error(f"--turns takes multiples of {EPISODE}")
    print(f"{'turns':>8}{'runs':>8}{'CPU µs/span':>14}{'peak MB':>10}")
    for turns in args.turns:
        runs = max(args.turns) // turns
        with tempfile.TemporaryDirectory() as folder:
            micros, peak = measure(turns, runs, args.seconds, Path(folder))
        print(f"{turns:8,}{runs:8,}{micros:14,.0f}{peak:10,.0f}", flush=True)


if __name__ == "__main__":
    main()
