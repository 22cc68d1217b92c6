"""Makes and sends the benchmark's traffic."""

import json
import subprocess
import sys
from pathlib import Path

AGENTLOAD = Path(__file__).with_name("agentload.py")


def make(folder: Path, runs: int, turns: int, convention: str, batch: int = 256) -> dict:
    """Write the requests into `folder`, unless they are there, and return their truth."""
    if not (folder / "truth.json").exists():
        options = {"--runs": runs, "--turns": turns, "--convention": convention, "--batch": batch}
        _agentload("make", folder, *(word for pair in options.items() for word in pair))
    return json.loads((folder / "truth.json").read_text())


def send(folder: Path, port: int, connections: int = 2) -> dict:
    return json.loads(_agentload("send", folder, "--port", port, "--connections", connections))


def _agentload(*words: object) -> str:
    command = [sys.executable, AGENTLOAD, *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
