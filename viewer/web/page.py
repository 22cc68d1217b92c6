"""Assembles the web page as one HTML file, with its styles, its script and, when exported, its data."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from capybara_collector.pipeline.model import Message
from capybara_collector.report.json_documents import Document
from capybara_collector.store.reader import Reader, RunRow
from capybara_collector.viewer.web.parts import RunParts, message_document

INDEX = "index.html"

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("theme", "layout", "lists", "pages", "time_chart", "tree", "content", "explain", "review")
_SCRIPTS = (
    *(f"base/{name}" for name in ("dom", "address", "source", "widgets", "text", "json")),
    *(
        f"pages/{name}"
        for name in ("filters", "lists", "time_chart", "runs", "overview", "problems", "cost", "compare", "sessions")
    ),
    *(
        f"run/{name}"
        for name in (
            "messages",
            "tree",
            "find",
            "views",
            "conversation",
            "explain",
            "charts",
            "debugging",
            "review",
            "run",
        )
    ),
    "app",
)


def served_page() -> bytes:
    """Return the page without data, which it fetches from the server."""
    return _page(policy("'self'"), None)


def run_page(store: Reader, row: RunRow, index: str | None = None) -> bytes:
    """Return a self-contained page for one run, linking back to the file `index`.

    Each distinct message is embedded once, and referred to by number.
    """
    numbers: dict[tuple[Any, ...], int] = {}
    messages: list[Document] = []

    def number(message: Message) -> int:
        key = message.body.key, message.call_id, message.name, message.failed, message.score
        if key not in numbers:
            numbers[key] = len(messages)
            messages.append(message_document(message))
        return numbers[key]

    run = RunParts(store.load(row.key), store.findings(row.key), number)
    parts = {name: run.part(name) for name in run.names()}
    outline = run.outline(row, store.scores(row.key))
    return _page(policy("'none'"), {"run": outline, "parts": parts, "messages": messages, "index": index})


def index_page(rows: Iterable[Document]) -> bytes:
    """Return a self-contained page that lists exported runs."""
    newest_first = sorted(rows, key=lambda row: row["start"] or "", reverse=True)
    return _page(policy("'none'"), {"runs": [row | {"file": file_name(row["trace_id"])} for row in newest_first]})


def file_name(trace: str) -> str:
    """Name a run's page by its hex trace id. A run's own id is untrusted text, so it never names a file."""
    return f"{trace}.html"


@cache
def policy(connect_src: str) -> str:
    """Return the Content-Security-Policy: only the page's own script and style run, and no string can become markup."""
    style, script = (f"'sha256-{b64encode(sha256(each).digest()).decode()}'" for each in _style_and_script())
    return (
        f"default-src 'none'; script-src {script}; style-src {style}; img-src data:; connect-src {connect_src}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _page(rules: str, data: Document | None) -> bytes:
    # In JSON a `<` can only be in a string, where its escape means the same and closes no element.
    embedded = msgspec.json.encode(data).replace(b"<", rb"\u003c")
    style, script = _style_and_script()
    return _asset("page.html") % {b"policy": rules.encode(), b"style": style, b"data": embedded, b"script": script}


@cache
def _style_and_script() -> tuple[bytes, bytes]:
    style = b"".join(_asset(f"styles/{name}.css") for name in _STYLES)
    return style, b'"use strict";\n' + b"".join(_asset(f"{name}.js") for name in _SCRIPTS)


@cache
def _asset(name: str) -> bytes:
    # Read as text: a browser hashes the script after turning CRLF into LF.
    return (_ASSETS / name).read_text("utf-8").encode()
