"""Scores from the `score` command and from `gen_ai.evaluation.result` events."""

import asyncio
import itertools

import pytest

from capybara_collector.debugger.scoring import record_score
from capybara_collector.pipeline.codec import encode_json
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.scores import EVENT
from capybara_collector.pipeline.values import to_pairs
from capybara_collector.store.queries import browsing
from capybara_collector.store.reader import read_store
from capybara_collector.viewer.web.parts import RunParts
from tests.support import corpus, otlp
from tests.support.disk_search import holding
from tests.support.harness import pass_through
from tests.support.otlp import EPOCH, evaluation, improvising_run, logs, span_id, trace_id, traces
from tests.support.process import Capybara, cli, cli_json
from tests.support.stores import PRICED, fill, sql
from tests.support.upstream import Upstream

TRACE = trace_id("t").hex()
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8"
PIPELINE = """
receivers: {otlp: {protocols: {http: {endpoint: "${env:CAPYBARA_OTLP_HTTP:-127.0.0.1:1}"}}}}
processors: {normalise: , price: , redact: %s, detect: , sample: {sampling_percentage: 0}}
exporters: %s
service:
  pipelines:
    traces: &both {receivers: [otlp], processors: [normalise, price, redact, detect%s], exporters: [%s]}
    logs: *both
"""


def record(*score, span="root", at=0, **options):
    return otlp.event(EVENT, None, evaluation(*score), span=span, at=at, **options)


def with_event(span, *score):
    span.events.add(name=EVENT, time_unix_nano=span.end_time_unix_nano, attributes=to_pairs(evaluation(*score)))
    return span


def quick_run():
    return [otlp.llm("ask", [otlp.says("user", "Hi?")], "Hello.", at=0.05), otlp.root(took=0.6)]


def details(folder, *fields):
    return [tuple(each[f] for f in fields) for each in cli_json("show", TRACE, cwd=folder)["score_details"]]


def is_on_disk(folder, text):
    return bool(holding(folder, text) - {"p.yaml"})


def test_a_score_is_shown_with_its_run_and_replaces_the_authors_last(tmp_path, database):
    fill(tmp_path, traces(*improvising_run()))
    for words in (["helpful=1"], ["helpful=no", "tone=rude", "--comment", "made up"], ["helpful=1", "--author", "bo"]):
        assert cli("score", "latest", *words, cwd=tmp_path).returncode == 0
    assert cli_json("runs", cwd=tmp_path)[0]["scores"] == {"helpful": 0.5, "tone": "rude"}
    shown = cli("show", TRACE[:8], cwd=tmp_path).stdout
    assert "scores: helpful=0.5, tone=rude" in shown and "made up" in shown
    (stored,) = cli_json("score", "latest", "right=0", "--span", span_id("answer").hex()[:6], cwd=tmp_path)
    assert (stored["span_id"], stored["source"]) == (span_id("answer").hex(), "human")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        *(([TRACE, "a=1", f"b={value}"], "within") for value in ("nan", "-Inf", "1e999", "2e9")),
        *(([TRACE, f"b={value}"], "plain number") for value in ("0,5", "80%", "4/5")),
        ([TRACE, "b="], "number or a label"),
        ([TRACE, "=1"], "needs a name"),
        ([TRACE, "b=caf\udce9"], "UTF-8"),
        ([TRACE, "b"], "NAME=VALUE"),
        ([TRACE, "b=1", "--span", "zz"], "no span"),
        (["nothing", "b=1"], "no run"),
    ],
)
def test_a_bad_score_is_refused_and_nothing_is_stored(tmp_path, words, said):
    store = fill(tmp_path, traces(*improvising_run()))
    done = cli("score", *words, cwd=tmp_path)
    assert done.returncode == 2 and said in done.stderr and not sql(store, "SELECT * FROM v_scores")


def test_a_score_waits_aside_for_its_run(tmp_path):
    fill(tmp_path, traces(*improvising_run("other")))
    assert "kept aside" in cli("score", TRACE, "helpful=0", cwd=tmp_path).stderr
    assert len(cli_json("runs", "--all", cwd=tmp_path)) == 1
    assert cli_json("stats", "--by", "service", cwd=tmp_path)[0]["scores"] == {}
    fill(tmp_path, traces(*improvising_run()))
    assert cli_json("stats", "--by", "service", cwd=tmp_path)[0]["scores"] == {"helpful": 0}


@pytest.mark.slow
def test_a_comment_is_masked_and_erased(tmp_path):
    store = fill(tmp_path, traces(*improvising_run()))
    assert SECRET not in record_score(store, TRACE, "ok", "0", f"zebra said {SECRET}").comment
    assert is_on_disk(tmp_path, "zebra") and not is_on_disk(tmp_path, SECRET)
    assert cli("prune", "--run", TRACE, cwd=tmp_path).returncode == 0
    with pytest.raises(CapybaraError, match="erased"):
        record_score(store, TRACE, "ok", 1, "zebra")
    assert not is_on_disk(tmp_path, "zebra")


def test_scores_outlast_dropped_content(tmp_path):
    given = [("Answer is correct", True), ("relevance", None, "not relevant"), ("delta", "-0.5"), ("x", 1, "I am Ann")]
    sink = pass_through(tmp_path, [logs(*(record(*each) for each in given))], {"redact": {"content": "drop"}})
    assert [(each.name, each.value, each.label) for each in sink.batches[0].scores] == [
        ("Answer is correct", 1, ""),
        ("relevance", None, "not relevant"),
        ("delta", -0.5, ""),
        ("x", 1, ""),
    ]


def test_a_comment_is_dropped_with_its_runs_content_or_on_request(tmp_path):
    fill(tmp_path, traces(*improvising_run("kept")))
    fill(tmp_path, traces(*improvising_run()), processors={"normalise": {}, "redact": {"content": "drop"}})
    for words in ([TRACE], [trace_id("kept").hex(), "-no-content"]):
        done = cli("score", *words, "ok=0", "--comment", "zebra", cwd=tmp_path)
        assert done.returncode == 0 and "not kept" in done.stderr
    assert not is_on_disk(tmp_path, "zebra")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redact", "hidden", "kept"),
    [
        ("{content: drop}", "zebra", [False, False, False]),
        ("{emails: true}", "ann@example.com", [True, True, True]),
        (r"{patterns: ['AC-\d+']}", "AC-1234", [True, True, True]),
        ("{patterns: [Falcon]}", "Falcon", [True, False, True]),
    ],
)
def test_a_comment_is_redacted_as_the_pipeline_redacts(tmp_path, redact, hidden, kept):
    (tmp_path / "p.yaml").write_text(PIPELINE % (redact, "{sqlite: }", "", "sqlite"))
    comment = f"zebra {hidden} {SECRET}"
    with Capybara(tmp_path, "-c", "p.yaml") as running:
        assert running.post(traces(with_event(otlp.root(), "a", 1, "fine", comment))) == 200
        assert running.post(logs(record("a2", 1, "fine", comment, at=2000))) == 200
        for words in (["b=1"], ["c=1", "-c", "p.yaml"]):
            assert cli("score", TRACE, *words, "--comment", comment, cwd=tmp_path).returncode == 0
    assert ["zebra" in text for (text,) in details(tmp_path, "comment")] == [kept[0], *kept]
    assert details(tmp_path, "label")[:2] == [("fine",), ("fine",)]
    assert not is_on_disk(tmp_path, hidden) and not is_on_disk(tmp_path, SECRET)


@pytest.mark.slow
def test_events_count_in_any_order_and_bad_ones_cost_nothing_else(tmp_path):
    named_the_old_way = record("tone", None, "rude")
    named_the_old_way.ClearField("event_name")
    named_the_old_way.ClearField("span_id")
    of_no_run = record("helpful", 1)
    of_no_run.ClearField("trace_id")
    bad = [record("helpful", value, at=9) for value in (float("nan"), float("inf"), 1e300, "NaN", [1])]
    with Capybara(tmp_path) as running:
        for number, order in enumerate(itertools.permutations(range(3))):
            requests = [
                logs(record("helpful", 1, at=1), named_the_old_way, of_no_run, *bad),
                traces(*quick_run(), with_event(otlp.span("feedback", at=480), "stars", "4")),
                logs(record("helpful", 0.25, at=5 * 86400)),
            ]
            wire = [each.SerializeToString().replace(trace_id("t"), trace_id(str(number))) for each in requests]
            assert all(running.post(type(requests[at]).FromString(wire[at])) == 200 for at in order)
        assert running.log.count("a score was not stored") == 3
    runs = cli_json("runs", "--all", cwd=tmp_path)
    assert [(run["scores"], run["duration_ms"]) for run in runs] == [
        ({"helpful": 0.25, "stars": 4, "tone": "rude"}, 600)
    ] * 6


@pytest.mark.parametrize(
    ("late", "seconds"),
    [
        ([otlp.span("POST /rate", at=480)], 0.6),
        ([otlp.tool("record_feedback", {}, "ok", at=480)], 0.6),
        ([otlp.span("evaluate", at=480, took=9), otlp.llm("grade", [], "good", parent="evaluate", at=481)], 0.6),
        ([otlp.span("flush", at=0.5, took=1), otlp.span("thumbs", at=480)], 1.5),
        ([otlp.span("job", at=5, took=3), otlp.tool("evaluate_sum", {}, "2", parent="job", at=6)], 8),
    ],
)
def test_late_feedback_does_not_stretch_a_run_but_late_work_does(tmp_path, late, seconds):
    with read_store(fill(tmp_path, traces(*quick_run(), *late))) as store:
        assert store.resolve("latest").end_ns - EPOCH == pytest.approx(seconds * 1e9)


@pytest.mark.slow
@pytest.mark.parametrize("is_orphan", [False, True])
def test_late_feedback_changes_no_finding_of_the_corpus(tmp_path, is_orphan):
    requests = [
        each for folder in corpus.FOLDERS if not corpus.config_of(folder) for each in corpus.requests_of(folder)
    ]
    late = []
    for root in otlp.spans_of(*(each for each in requests if hasattr(each, "resource_spans"))):
        if not root.parent_span_id:
            late.append(span := with_event(otlp.span("user_feedback"), "helpful", 0, None, "Wrong."))
            span.trace_id, span.parent_span_id = root.trace_id, span_id("unknown") if is_orphan else root.span_id
            span.start_time_unix_nano = span.end_time_unix_nano = root.end_time_unix_nano + 10**15
    found = [
        {(each.id, each.summary) for each in pass_through(tmp_path / name, sent, PRICED | {"detect": {}}).findings}
        for name, sent in (("without", requests), ("with", [traces(*late), *requests]))
    ]
    assert found[0] and found[0] == found[1]


@pytest.mark.slow
def test_a_file_of_scores_may_name_runs_by_their_responses(tmp_path, database):
    response = {"gen_ai.response.id": "chatcmpl-9XyZ12abCD34efGH56"}
    fill(tmp_path, traces(otlp.llm("ask", [], "Hello.", extra=response), otlp.root()))
    by_response = otlp.event(EVENT, None, evaluation("relevant", 1) | response, span="ask")
    by_response.trace_id = by_response.span_id = b""
    by_user = otlp.event(EVENT, None, evaluation("thumbs", None, "down") | {"user.id": "ann"}, span="root")
    (tmp_path / "scores.json").write_bytes(encode_json(logs(by_response, by_user)))
    assert (done := cli("import", "scores.json", cwd=tmp_path)).returncode == 0, done.stderr
    assert details(tmp_path, "value", "span_id") == [(1, span_id("ask").hex()), (0, span_id("root").hex())]
    assert cli("prune", "--user", "ann", cwd=tmp_path).returncode == 0
    assert cli_json("runs", cwd=tmp_path) == []


def test_the_web_page_is_told_of_a_new_score(tmp_path):
    def shown():
        with read_store(tmp_path / "capybara.db") as store:
            row = store.resolve("latest")
            return browsing.revision(store, row.key), RunParts(store.load(row.key), []).outline(row, [])["facts"]

    store = fill(tmp_path, traces(*improvising_run()))
    before = shown()
    record_score(store, TRACE, "helpful", "up")
    assert shown()[0] != before[0] and shown()[1] == [*before[1], "scores: helpful=1"]


@pytest.mark.slow
def test_a_late_score_is_forwarded_with_a_run_that_was_sampled_out(tmp_path):
    def send(port):
        exporters = f"{{otlp_http: {{endpoint: 'http://127.0.0.1:{port}'}}}}"
        (tmp_path / "p.yaml").write_text(PIPELINE % ("", exporters, ", sample", "otlp_http"))
        feedback = logs(record("helpful", 0, None, f"zebra {SECRET}"))
        for request in (traces(*quick_run(), otlp.root(trace="unscored")), feedback):
            with Capybara(tmp_path, "-c", "p.yaml") as running:
                assert running.post(request) == 200

    async def forwarded():
        async with Upstream("http") as upstream:
            await asyncio.to_thread(send, upstream.port)
        return b"".join(call.wire for call in upstream.taken)

    sent = asyncio.run(forwarded())
    assert b"zebra" in sent and b"Hello." in sent
    assert SECRET.encode() not in sent and trace_id("unscored") not in sent
