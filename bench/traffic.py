"""Makes and sends the benchmark's traffic."""

import json
import subprocess
import sys
from pathlib import Path

AGENTLOAD = Path(__file__).with_name("agentload.py")


def make(folder: Path, runs: int, turns: int, convention: str, seed: int = 1) -> dict:
    """Write the requests into `folder`, unless they are there, and return their truth."""
    if not (folder / "truth.json").exists():
        _agentload("make", folder, "--runs", runs, "--turns", turns, "--convention", convention, "--seed", seed)
    return truth_of(folder)


def truth_of(folder: Path) -> dict:
    return json.loads((folder / "truth.json").read_text())


def send(folder: Path, port: int, connections: int = 2, *options: object) -> dict:
    return json.loads(_agentload("send", folder, "--port", port, "--connections", connections, *options))


def _agentload(*words: object) -> str:
    command = [sys.executable, AGENTLOAD, *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
