"""Benchmarks whole commands: `import` against Go capybara and ccusage, and start-up time."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench import ingest, peers
from bench.session import Row, Session, missing, times
from tests.support.process import CAPYBARA, cli, cli_json

REPEATS = 3


def timed(folder: Path, *args: object, program: Path = CAPYBARA) -> tuple[float, str]:
    """Run a command with HOME set to the folder's `home`, and return its seconds and output."""
    started = time.monotonic()
    done: subprocess.CompletedProcess[str] = cli(*args, cwd=folder, program=program)
    assert done.returncode == 0, done.stderr
    return time.monotonic() - started, done.stdout


def _import(session: Session, path: Path) -> tuple[float, Path]:
    """The best time into an empty store, and that store's folder."""
    return min((timed(folder, "import", path)[0], folder) for folder in (session.folder() for _ in range(REPEATS)))


def _against_go(work: str, ours: float, theirs: float | None) -> Row:
    if theirs is None:
        return Row(work, f"{ours:.2f} s", missing("--go-capybara"))
    return Row(work, f"{ours:.2f} s", f"Go capybara: {theirs:.2f} s", f"{times(theirs / ours)} as fast")


def _jsonl(session: Session, field: Path) -> Iterator[Row]:
    path = session.folder() / "field.jsonl"
    path.write_bytes(lines := b"".join(each.read_bytes() for each in sorted(field.glob("*/traces.jsonl"))))
    spans, theirs = len(lines.splitlines()), None
    ours, folder = _import(session, path)
    ingest.check(folder, {"spans": spans})
    if session.go_capybara:
        theirs, _ = timed(folder := session.folder(), "import", path, program=session.go_capybara)
        assert peers.go_progress(folder) == (spans, 0)
    yield _against_go(f"`import` {spans:,} spans of JSONL, {len(lines) / 1e6:.0f} MB", ours, theirs)


def _claude(session: Session, field: Path) -> Iterator[Row]:
    logs = field / "claude-code/projects"
    truth = json.loads((field / "claude-code/truth.json").read_text())["total"]
    ours, folder = _import(session, logs)
    total = cli_json("cost", cwd=folder)["total"]
    assert (total["calls"], total["tokens_out"]) == (truth["api_messages"], truth["output_tokens"])
    shutil.copytree(logs, (folder := session.folder()) / "home/.claude/projects")
    theirs = peers.go_watch_seconds(session.go_capybara, folder / "home") if session.go_capybara else None
    megabytes = sum(each.stat().st_size for each in logs.rglob("*.jsonl")) / 1e6
    yield _against_go(f"`import` Claude Code logs, {megabytes:.0f} MB", ours, theirs)
    if session.ccusage:
        totals = (timed(folder, "daily", "--offline", "--json", program=session.ccusage) for _ in range(REPEATS))
        theirs, output = min(totals)
        assert json.loads(output)["totals"]["cacheReadTokens"] == truth["cache_read_tokens"]
        yield Row("the same", "", f"ccusage, totals only: {theirs:.2f} s", f"{times(ours / theirs)} its time")
    else:
        yield Row("the same", "", missing("--ccusage"))


def best(folder: Path, command: str, shows: str) -> str:
    seconds, output = min(timed(folder, *command.split()) for _ in range(REPEATS))
    assert shows in output, command
    return f"{seconds:.2f} s"


def rows(session: Session) -> Iterator[Row]:
    for name, case in {"import-jsonl": _jsonl, "import-claude": _claude}.items():
        if session.wants(name):
            yield from case(session, session.field) if session.field else [Row(name, missing("CAPYBARA_FIELD_DIR"))]
    if session.wants("start-up"):
        for command, shows in {"--version": "capybara", "--help": "import"}.items():
            yield Row(f"`{command}`", best(session.folder(), command, shows))
