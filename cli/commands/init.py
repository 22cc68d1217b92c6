"""`capybara init`: writes a starter script for the Python SDK."""

from pathlib import Path

from capybara_collector.pipeline.errors import CapybaraError

_NAME = "ctx_pipeline.py"
_STARTER = '''\
"""A RAG pipeline that capybara captures. It runs as it is: replace `retrieve` and `generate` with your own."""

import capybara

TOKEN_LIMIT = 4096
TURNS_KEPT = 4


def retrieve(query):
    return [
        {"content": "RRF scores a document by the sum of 1 / (k + rank) over its rankings.", "retrieval_score": 0.91},
        {"content": "BM25 ranks documents by how often they use the query's terms.", "retrieval_score": 0.42},
    ]


def generate(prompt):
    return "RRF merges several rankings into one."


def run_pipeline(query, history=()):
    """`history` is the conversation so far, as (role, text) pairs."""
    run = capybara.start(query, pipeline="my_project")

    chunks = retrieve(query)
    run.chunks(chunks)

    kept = history[-TURNS_KEPT:]
    run.history(pre=history, post=kept)

    lines = ["Answer from this context.", *(chunk["content"] for chunk in chunks)]
    lines += [f"{role}: {text}" for role, text in [*kept, ("user", query)]]
    prompt = "\\n".join(lines)
    run.context(prompt, TOKEN_LIMIT)

    answer = generate(prompt)
    # Add model= and token_usage={"input_tokens": ..., "output_tokens": ...} to see what it cost.
    if run_id := run.response(answer):
        print(f"Captured. Try: capybara explain {run_id}")
    return answer


if __name__ == "__main__":
    print(run_pipeline("What is RRF?"))
'''


def init() -> None:
    """Write ctx_pipeline.py, a starter script that captures a RAG run.

    An existing file is never overwritten.
    """
    try:
        with Path(_NAME).open("x", encoding="utf-8") as file:
            file.write(_STARTER)
    except FileExistsError:
        raise CapybaraError(f"{_NAME} already exists, and was left untouched") from None
    print(f"Wrote {_NAME}. With capybara's Python SDK installed, run: python {_NAME}")
