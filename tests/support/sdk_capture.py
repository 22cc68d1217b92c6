"""Runs programs that use the Python SDK, each in a home folder of its own."""

import json
import os
import subprocess
import sys
from textwrap import dedent

from tests.support.process import PATIENCE, ROOT, scratch_home

SDK = ROOT / "sdk" / "python"

FUSION = "Rank fusion scores each document by summing one over k plus its rank in every list, where k is usually 60."
NEIGHBOUR = "its rank in every list, where k is usually 60. It needs no tuning and no normalisation across retrievers."
LEXICAL = "BM25 is a bag of words function that weighs terms by frequency and by the length of the document canary."
PROMPT = f"Answer from the context.\n{FUSION}\n{NEIGHBOUR}\n{LEXICAL[:70]}\nQuestion: What is RRF?"

# Every stage, in words that gaptrace-capture takes too.
EVERY_STAGE = f"""
run = capybara.start(query="What is RRF?", pipeline="docs_bot")
run.semantic_cache(True, similarity_score=0.5, threshold=0.9, cached_query="canary question")
run.metadata_filter(True, 40, 12, {{"team": "canary"}})
cut = capybara.ChunkRecord("c3", "canary.md", {LEXICAL!r}, 30, 0.75, 0.4, unknown="ignored")
first = dict(chunk_id="c1", content={FUSION!r}, token_count=25, retrieval_score=0.8)
run.chunks([
    first | dict(rerank_score=0.95, retrieval_path="bm25"),
    first | dict(rerank_score=0.9, retrieval_path="ann"),
    dict(chunk_id="c2", content={NEIGHBOUR!r}, token_count=20, retrieval_score=0.99, rerank_score=0.7),
    cut,
], 5)
cut.truncated = True
turns = [{{"user": "hello canary"}}, ("assistant", "Hi there"), capybara.Turn("user", "Tell me more", 3)]
capybara.history(pre=turns, post=turns[2:], eviction_reason="token_budget")
capybara.cache({{"c1": True, "c2": False}})
capybara.tool_call({{"tool_name": "rerank", "arguments": {{"ids": ["c1"]}}, "result": "canary", "latency_ms": 0.01}})
budget = dict(total_limit=4096, chunks_allocated=2000, system_allocated=10)
capybara.context(final_prompt={PROMPT!r}, token_budget=budget)
print(capybara.response("It merges rankings.", {{"input_tokens": 160, "output_tokens": 40}}, model="gpt-4o-mini"))
"""


def launch(folder, code, module="capybara", python=None, env=None):
    """The SDK is the checkout's, unless `python` has its own."""
    path = {} if python else {"PYTHONPATH": str(SDK)}
    (folder / "home").mkdir(exist_ok=True)
    command = [python or sys.executable, "-c", f"import {module} as capybara\n{dedent(code)}"]
    env = os.environ | scratch_home(folder / "home") | path | (env or {})
    return subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def printed(process):
    """The words that it printed. It must end well, and say nothing on stderr."""
    out, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, "")
    return out.split()


def program(folder, code, **options):
    return printed(launch(folder, code, **options))


def sessions(folder):
    return folder / "home" / ".capybara" / "captures"


def captured(folder):
    return [json.loads(line) for path in sorted(sessions(folder).glob("s*")) for line in path.read_text().splitlines()]


def errors(folder):
    path = sessions(folder).with_name("errors.log")
    return path.read_text() if path.exists() else ""
