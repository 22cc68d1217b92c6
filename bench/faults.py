"""Runs the real command through crashes, a bad upstream, a full disk and a locked store.

    uv run python -m bench.faults [--seeds 4] [--kills 26] [--only kills] [--small-disk FOLDER]

After each trial the store must equal that of an uninterrupted run, and the upstream must have every span and finding.
What was acknowledged is never sent again. Without --small-disk, a limit on file size stands in for a full disk.
"""

import argparse
import http.client
import random
import resource
import signal
import sqlite3
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from bench import agentload
from bench.agentload import requests_of
from bench.rig import Sink, configure, post, spans_in
from tests.support.process import Capybara, cli_json, family, wait_for

BATCH = 24
RUNS_PER_KILL = 16
QUICK_RETRIES = {"initial_interval": "20ms", "max_interval": "200ms"}
CONTENTS = {
    "spans": "SELECT * FROM v_spans",
    "runs": "SELECT * FROM v_runs",
    "calls": "SELECT * FROM v_model_calls",
    "findings": "SELECT * FROM v_findings",
    "bodies": "SELECT role, text FROM bodies",
    "integrity": "PRAGMA integrity_check",
}


@cache
def traffic(seed: int, runs: int) -> list[bytes]:
    with patch.object(agentload, "FAULT_SHARE", 0.4):
        return list(requests_of(agentload.Traffic(random.Random(seed), agentload.GenAI, turns=4).spans(runs), BATCH))


@cache
def uninterrupted(seed: int, runs: int) -> dict[str, list[Any]]:
    with tempfile.TemporaryDirectory() as folder, Trial(Path(folder), seed, runs) as trial:
        trial.start()
        trial.finish()
        return trial.contents()


class Trial:
    """A pipeline that stores and forwards, its upstream, and the requests that it has yet to acknowledge."""

    def __init__(self, folder: Path, seed: int, runs: int) -> None:
        self.folder, self.seed, self.runs, self.rng = folder, seed, runs, random.Random(seed)
        self.pending = deque(traffic(seed, runs))
        self.sink = Sink()
        self.running = Capybara(folder, "-c", self.configure())

    def __enter__(self) -> "Trial":
        self.sink.up()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.running.kill()
        self.sink.down()
        if error:
            print(self.running.log)

    def configure(self, **forwarding: Any) -> Path:
        return configure(self.folder, self.sink.url, otlp_http={"retry_on_failure": QUICK_RETRIES} | forwarding)

    def start(self) -> None:
        self.running.__enter__()

    def send(self, count: int, after_each: Callable[[], None] = lambda: None) -> list[int]:
        """Try the next requests once each, three at a time. Returns their statuses, with 0 for no answer."""

        def attempt(body: bytes) -> int:
            status = 0
            with suppress(OSError, http.client.HTTPException):
                status = post(self.running.http_port, body)
            after_each()
            return status

        bodies = [self.pending.popleft() for _ in range(min(count, len(self.pending)))]
        with ThreadPoolExecutor(3) as pool:
            statuses = list(pool.map(attempt, bodies))
        assert set(statuses) <= {0, 200, 503}, statuses
        self.pending.extendleft(
            body for body, status in zip(bodies[::-1], statuses[::-1], strict=True) if status != 200
        )
        return statuses

    def send_half(self) -> None:
        """An upstream's trouble is not the senders'."""
        assert set(self.send(len(self.pending) // 2)) == {200}

    def finish(self) -> None:
        wait_for(lambda: not (self.send(len(self.pending)) and self.pending), "every request to be acknowledged")
        sent = {(s.trace_id.hex(), s.span_id.hex()) for body in traffic(self.seed, self.runs) for s in spans_in(body)}
        wait_for(lambda: sent <= self.sink.taken.keys(), "every span to be forwarded")
        assert self.running.stop() == 0

    def contents(self) -> dict[str, list[Any]]:
        return {name: sorted(self.query(query), key=repr) for name, query in CONTENTS.items()}

    def query(self, query: str) -> list[Any]:
        with closing(sqlite3.connect(self.running.db)) as db:
            return db.execute(query).fetchall()

    def check(self) -> None:
        self.finish()
        stored, expected = self.contents(), uninterrupted(self.seed, self.runs)
        assert len(expected["spans"]) == self.runs * 8 and expected["findings"] and expected["integrity"] == [("ok",)]
        for name in CONTENTS:
            assert stored[name] == expected[name], f"{name} differ: {list({*stored[name]} ^ {*expected[name]})[:3]}"
        findings = self.query("SELECT r.trace, f.id FROM findings f JOIN runs r ON r.id = f.run")
        assert {*findings} <= self.sink.taken.keys(), "a finding was not forwarded"
        assert not any("Traceback" in log.read_text() for log in self.folder.glob("run-*.log"))


def kills(trial: Trial) -> None:
    """Kill the pipeline at random: mostly mid-request, otherwise while it evaluates, drains or starts."""
    rng, running, count = trial.rng, trial.running, trial.runs // RUNS_PER_KILL
    for left in range(count, 0, -1):
        (trial.sink.down if rng.random() < 0.25 else trial.sink.up)()
        moment = rng.choices(["receiving", "judging", "draining", "starting"], [6, 2, 1, 1])[0]
        if moment == "starting":
            running.start()
            time.sleep(rng.uniform(0.3, 1.5))
        else:
            trial.start()
            trial.send(len(trial.pending) // left - 2)
        if moment == "receiving":
            delay = rng.uniform(0, 0.01)
            trial.send(5, lambda delay=delay: (time.sleep(delay), running.process.kill()))
        elif moment == "judging":
            time.sleep(rng.uniform(0.9, 1.2))
        elif moment == "draining":
            running.process.send_signal(signal.SIGTERM)
            time.sleep(rng.uniform(0, 0.1))
        running.kill()
    trial.sink.up()
    trial.start()


def upstream_down(trial: Trial) -> None:
    trial.sink.down()
    trial.start()
    trial.send_half()
    trial.running.wait_for_log("cannot connect")
    trial.sink.up()


def upstream_slow(trial: Trial) -> None:
    trial.configure(timeout="200ms")
    trial.sink.answer = lambda *_: time.sleep(0.5) or 0
    trial.start()
    trial.send_half()
    trial.running.wait_for_log("no answer in time")
    trial.sink.answer = lambda *_: time.sleep(0.05) or 200


def upstream_flapping(trial: Trial) -> None:
    trial.sink.answer = lambda *_: trial.rng.choice([0, 200, 429, 502, 503, 504])
    trial.start()
    trial.send(len(trial.pending))
    wait_for(lambda: trial.sink.refusals > 3 or trial.sink.spans >= trial.runs * 8)
    trial.sink.answer = lambda *_: 200


def upstream_refusing(trial: Trial) -> None:
    trial.sink.answer = lambda *_: 400
    trial.start()
    sent = len(trial.pending) // 2 * BATCH
    trial.send_half()
    resend = partial(cli_json, "resend", cwd=trial.folder)
    wait_for(lambda: sum(each["items"] for each in resend("--list")) >= sent)
    trial.sink.answer = lambda *_: 200
    assert sum(each["items"] for each in resend()) >= sent
    wait_for(lambda: not resend())


def upstream_too_small(trial: Trial) -> None:
    trial.sink.answer = lambda _, wire: 413 if len(wire) > 20_000 else 200
    trial.start()
    trial.send_half()
    wait_for(lambda: trial.sink.refusals)


def wrong_token(trial: Trial) -> None:
    trial.sink.answer = lambda request, _: 200 if request.headers["Authorization"] == "Bearer new" else 401
    _misdirected(trial, {"headers": {"Authorization": "Bearer old"}}, {"headers": {"Authorization": "Bearer new"}})


def wrong_url(trial: Trial) -> None:
    trial.sink.answer = lambda request, _: 200 if request.path == "/v1/traces" else 404
    _misdirected(trial, {"endpoint": f"{trial.sink.url}/otlp"}, {})


def _misdirected(trial: Trial, wrong: dict[str, Any], right: dict[str, Any]) -> None:
    trial.configure(**wrong)
    trial.start()
    trial.send_half()
    trial.running.wait_for_log("check the")
    assert trial.running.stop() == 0
    trial.configure(**right)
    trial.start()


def full_disk(trial: Trial, really: bool = False) -> None:
    trial.start()
    trial.send(len(trial.pending) // 3)
    filler, unlimited = trial.folder / "filler", resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size: int) -> None:
        for pid in family(trial.running.process.pid):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, unlimited[1]))

    if really:
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(65536)):
                pass
    else:
        limit(trial.rng.randrange(2**14, 2**18))
    assert 503 in trial.send(len(trial.pending))
    time.sleep(1.2)  # so that runs come to be judged meanwhile
    assert 0 not in trial.send(3)
    filler.unlink(missing_ok=True)
    limit(unlimited[0])


def locked_store(trial: Trial) -> None:
    trial.start()
    trial.send_half()
    with closing(sqlite3.connect(trial.running.db, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert trial.send(1) == [503]


FAULTS: dict[str, Callable[[Trial], None]] = {
    fault.__name__: fault
    for fault in (
        *(kills, upstream_down, upstream_slow, upstream_flapping, upstream_refusing, upstream_too_small),
        *(wrong_token, wrong_url, full_disk, locked_store),
    )
}


def run(fault: Callable[[Trial], None], folder: Path, seed: int, runs: int) -> None:
    with Trial(folder, seed, runs) as trial:
        fault(trial)
        trial.check()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--kills", type=int, default=26, help="for each seed")
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--small-disk", type=Path, help="a file system to fill to the brim, such as a 64 MB tmpfs")
    args = parser.parse_args()
    for seed in range(1, args.seeds + 1):
        for name in args.only:
            disk = args.small_disk if name == "full_disk" else None
            with tempfile.TemporaryDirectory(dir=disk) as folder:
                fault = partial(full_disk, really=True) if disk else FAULTS[name]
                run(fault, Path(folder), seed, args.kills * RUNS_PER_KILL)
            print(f"seed {seed}: {name} passed", flush=True)


if __name__ == "__main__":
    main()
