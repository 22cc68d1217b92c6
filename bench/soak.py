"""Sends new agent runs at a steady rate to a pipeline with retention and forwarding, and prints what it holds.

    uv run python -m bench.soak [--minutes 30] [--rate 400]

`late_window` and the store's size are small, so that both are full within minutes. It fails if memory in the last
third of the time is over a tenth more than in the middle third, or if a span was not forwarded.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from bench import agentload
from bench.agentload import requests_of
from bench.rig import Sink, configure, memory_mb, post
from bench.session import cpu_seconds
from tests.support.process import Capybara

BATCH = 128


def megabytes(*paths: Path) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def soak(folder: Path, seconds: float, rate: float) -> None:
    traffic = agentload.Traffic(random.Random(1), agentload.GenAI, turns=6)
    with Sink(remember=False) as sink:
        config = configure(folder, sink.url, sqlite={"retention": {"max_size_mib": 64}}, detect={"late_window": "3m"})
        with Capybara(folder, "-c", config) as running:
            pid, started, sent, samples, waits = running.process.pid, time.monotonic(), 0, [], []
            print("minute    spans  RSS MB  store MB  state MB  CPU s  slowest ms")
            for body in requests_of(traffic.spans(10**9), BATCH):
                posted = time.monotonic()
                assert post(running.http_port, body) == 200
                waits.append(time.monotonic() - posted)
                sent += BATCH
                if (elapsed := time.monotonic() - started) >= (len(samples) + 1) * seconds / 30:
                    samples.append(memory_mb(pid, "VmRSS"))
                    store, state = megabytes(*folder.glob("*.db*")), megabytes(*folder.glob("*.state/*/*"))
                    figures = f"{samples[-1]:7.0f} {store:9.0f} {state:9.0f} {cpu_seconds(pid):6.0f}"
                    print(f"{elapsed / 60:6.1f} {sent:8} {figures} {max(waits) * 1000:11.0f}", flush=True)
                    waits.clear()
                    if len(samples) == 30:
                        break
                time.sleep(max(sent / rate - elapsed, 0))
    assert sink.spans >= sent, f"{sent} spans were acknowledged and {sink.spans} forwarded"
    assert max(samples[20:]) <= 1.1 * max(samples[10:20]), "memory grew"
    print("passed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=400, help="spans a second")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak(Path(folder), args.minutes * 60, args.rate)


if __name__ == "__main__":
    main()
