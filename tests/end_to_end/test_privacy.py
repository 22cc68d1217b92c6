"""What `redact` removes is in no file, log line or forwarded byte of the real process, and costs no finding."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress

import pytest
import zstandard

from capybara_collector.analysis.text.pattern_set import PatternSet
from capybara_collector.pipeline import findings
from capybara_collector.pipeline.model import Finding
from tests.support.captures import captures
from tests.support.otlp import improvising_run, span_id, trace_id, traces
from tests.support.process import Capybara, cli_json
from tests.support.upstream import Upstream

ZSTD = b"\x28\xb5\x2f\xfd"
CANARIES = {word for capture in captures() for word in capture.truth["canaries"]}
SECRETS = {secret for capture in captures() for secret in capture.truth["secrets"]}
ORDERS = {"redact first": ["redact", "detect"], "detect first": ["detect", "redact"]}


def inflated(data):
    """The bytes, and what each zstd frame in them holds."""
    yield data
    at = -1
    while (at := data.find(ZSTD, at + 1)) >= 0:
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(data)[at : at + 2**20])


def cells(store):
    """Read through SQLite, as a long value is cut into pages on disk."""
    with closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE '%VIRTUAL%'")
        rows = [row for (table,) in tables.fetchall() for row in db.execute(f'SELECT * FROM "{table}"')]
    return [
        cell if isinstance(cell, bytes) else cell.encode()
        for row in rows
        for cell in row
        if isinstance(cell, bytes | str)
    ]


def held(folder):
    pieces = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    pieces += [cell for store in folder.glob("*.db") for cell in cells(store)]
    return [each for piece in pieces for each in inflated(piece)]


def among(words, pieces):
    listed = sorted(words)
    search = PatternSet(tuple(word.lower() for word in listed), once=tuple(range(len(listed))), literal=True)
    return {listed[index] for index, _ in search(b"\0".join(pieces).lower())}  # a search index holds lower case


def configuration(order, content, port, beside):
    """Stores, writes, prints and forwards. `beside` is the store of a pipeline that keeps all."""
    exporters = {
        "sqlite": None,
        "file": {"path": "out.jsonl"},
        "debug": {"verbosity": "detailed"},
        "otlp_http": {"endpoint": f"http://127.0.0.1:{port}"},
    }
    processors = {"normalise": None, "redact": {"content": content}, "detect": None}
    chain = {"receivers": ["otlp"], "processors": ["normalise", *order], "exporters": list(exporters)}
    pipelines = {"traces": chain, "logs": chain}
    if beside:
        exporters["sqlite/all"] = {"path": str(beside)}
        other = {"receivers": ["otlp"], "processors": ["normalise", "detect"], "exporters": ["sqlite/all"]}
        pipelines = {"traces/all": other, "logs/all": other} | pipelines
    return {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": "${env:CAPYBARA_OTLP_HTTP}"}}}},
        "processors": processors,
        "exporters": exporters,
        "service": {"state_dir": "state", "pipelines": pipelines},
    }


def exposed(folder, requests, order, content, *options, beside=None):
    """Every byte that the process wrote or sent, while it ran and after."""

    def run(port):
        folder.mkdir()
        (folder / "c.yaml").write_text(json.dumps(configuration(order, content, port, beside)))
        with Capybara(folder, "-c", "c.yaml", *options) as running:
            assert {running.post(request) for request in requests} == {200}
            assert list(folder.glob("*.db-wal"))
            assert list(folder.glob("state/*otlp_http*/**/*.mdb")), "the queue is searched too"
            return held(folder)

    async def main():
        async with Upstream("http") as upstream:
            pieces = await asyncio.to_thread(run, upstream.port)
        return pieces + held(folder), [call.wire for call in upstream.taken]

    return asyncio.run(main())


def found(folder, store="capybara.db"):
    listed = cli_json("findings", "-db", store, cwd=folder)
    return sorted((each["run"], each["span"], each["type"], each["severity"], each["fingerprint"]) for each in listed)


@pytest.fixture(scope="module")
def requests():
    return [request for capture in captures() for request in capture.requests()]


@pytest.fixture(scope="module")
def kept(tmp_path_factory, requests):
    folder = tmp_path_factory.mktemp("privacy") / "kept"
    return folder, *exposed(folder, requests, ORDERS["redact first"], "keep")


@pytest.mark.slow
def test_by_default_content_is_kept_and_secrets_are_not(kept):
    folder, written, sent = kept
    # Which also shows that these searches can see into the store and the wire.
    assert (
        among(CANARIES, sent)
        == among(CANARIES, [each for cell in cells(folder / "capybara.db") for each in inflated(cell)])
        == CANARIES
    )
    assert SECRETS
    assert not among(SECRETS, written + sent)


def test_secrets_are_gone_where_redact_comes_last(tmp_path):
    leaking = [request for capture in captures() if capture.truth["secrets"] for request in capture.requests()]
    written, sent = exposed(tmp_path / "run", leaking, ORDERS["detect first"], "keep")
    assert "secret_leak" in {type_ for _, _, type_, _, _ in found(tmp_path / "run")}
    assert not among(SECRETS, written + sent)


@pytest.mark.slow
def test_no_content_leaves_no_canary_and_the_same_findings(tmp_path, requests, kept):
    written, sent = exposed(tmp_path / "run", requests, ORDERS["redact first"], "keep", "-no-content")
    assert sent
    assert not among(CANARIES | SECRETS, written + sent)
    assert found(tmp_path / "run") == found(kept[0]) != []


@pytest.mark.slow
def test_dropping_last_beside_a_pipeline_that_keeps_content_does_too(tmp_path, requests, kept):
    written, sent = exposed(tmp_path / "run", requests, ORDERS["detect first"], "drop", beside=tmp_path / "all.db")
    assert sent
    assert not among(CANARIES | SECRETS, written + sent)
    assert among(CANARIES, [each for cell in cells(tmp_path / "all.db") for each in inflated(cell)]) == CANARIES
    assert found(tmp_path / "run") == found(tmp_path, "all.db") == found(kept[0])


@pytest.mark.slow
def test_a_finding_from_upstream_does_not_carry_content_through(tmp_path):
    quoting = Finding(trace_id("t").hex(), span_id("ask").hex(), "off_topic", "note", "It said Quokkaberry", 1)
    requests = [traces(*improvising_run()), findings.to_request([quoting])]
    written, sent = exposed(tmp_path / "run", requests, ORDERS["detect first"], "drop")
    assert not among({"Quokkaberry"}, written + sent)
    summaries = {each["type"]: each["summary"] for each in cli_json("findings", cwd=tmp_path / "run")}
    assert summaries["off_topic"] == "off_topic"
    assert summaries["improvised"] != "improvised in get_price"
