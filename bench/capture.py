"""Times the Python SDK's import and a five-chunk capture, beside gaptrace-capture and the disk itself.

    uv run python -m bench.capture [--gaptrace PYTHON] [--rounds 9] [--folder FOLDER]

Each round is a fresh process and home folder for each of them, in turn. Figures are medians of wall time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

SDK = Path(__file__).parent.parent / "sdk" / "python"

TIMED = """
import time
began = time.perf_counter()
{load}
loaded = time.perf_counter() - began
chunks = [{{"content": f"Passage {{n}}. " + "Some retrieved words. " * 25, "retrieval_score": n / 5}} for n in range(5)]
prompt, walls, cpu = " ".join(chunk["content"] for chunk in chunks), [], time.process_time()
for _ in range(300):
    began = time.perf_counter()
    assert capture("What is RRF?", "It merges rankings.", chunks=chunks, final_prompt=prompt, token_budget=4096)
    walls.append(time.perf_counter() - began)
print([loaded, walls[0], sorted(walls)[150], sorted(walls)[297], (time.process_time() - cpu) / 300])
"""
BARE_SYNC = """
import os
file = os.open(os.path.expanduser("~/lines"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def capture(*_, **__):
    return os.write(file, bytes(6500)), getattr(os, "fdatasync", os.fsync)(file)
"""


def measure(python: str, load: str, folder: str | None) -> list[float] | None:
    with tempfile.TemporaryDirectory(dir=folder) as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "PYTHONPATH": str(SDK)}
        done = subprocess.run([python, "-c", TIMED.format(load=load)], env=env, capture_output=True, text=True)
    if "ModuleNotFoundError" in done.stderr:
        return None
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gaptrace", default=sys.executable, help="a Python that has gaptrace-capture")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--folder", help="on the disk to measure")
    options = parser.parse_args()
    contenders = {
        "capybara": (sys.executable, "from capybara import capture"),
        "gaptrace-capture": (options.gaptrace, "from gaptrace_capture import capture"),
        "append and sync": (sys.executable, BARE_SYNC),
    }
    rounds = [[measure(*each, options.folder) for each in contenders.values()] for _ in range(options.rounds)]
    print(f"{'ms':18}" + "".join(f"{title:>9}" for title in ("import", "first", "median", "p99", "CPU")))
    for name, results in zip(contenders, zip(*rounds, strict=True), strict=True):
        if None in results:
            print(f"{name:18} is not installed")
        else:
            print(f"{name:18}" + "".join(f"{median(each) * 1000:9.2f}" for each in zip(*results, strict=True)))


if __name__ == "__main__":
    main()
