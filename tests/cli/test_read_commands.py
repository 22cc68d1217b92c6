"""`runs`, `show` and `findings`, through the real command."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.store.reader import RunFilter, read_store
from tests.support.otlp import calls, improvising_run, llm, returns, root, says, span, span_id, trace_id, traces
from tests.support.process import cli, cli_json
from tests.support.stores import PRICED, fill, finding, store_in, views_of, write

HOSTILE = "[/red] \x1b]0;title\x07 \x9b2J \u202eevil\r\nnext 日本語"
IMPROVISED, MIXED = trace_id("t").hex(), trace_id("mixed").hex()


def fill_folder(folder):
    question, call = says("user", HOSTILE), calls("lookup", {"city": "Oslo"})
    mixed = [
        llm("ask", [question], call, trace="mixed", at=11, tokens=(100_000, 10), model="gpt-4o"),
        llm(HOSTILE, [question, call, returns("4°C")], HOSTILE, trace="mixed", at=12, model="home_made"),
        root(trace="mixed", at=10, error=HOSTILE),
    ]
    plain = span("GET /health", trace="http", parent=None, at=20)
    found = [finding(evidence=(span_id("get_price").hex(),)), finding("ask", "mixed", "odd", HOSTILE)]
    fill(folder, traces(*improvising_run(), plain), traces(*mixed, service="weather"), findings=found)


def test_runs_are_listed_newest_first_with_their_totals(filled):
    mixed, improvised = cli_json("runs", cwd=filled)
    assert improvised.items() >= {
        "id": IMPROVISED,
        "label": "What does ACME trade at?",
        "start": "2026-09-21T14:13:20.000000Z",
        "service": "shop",
        "spans": 4,
        "llm_calls": 2,
        "tool_calls": 1,
        "tokens_in": 200,
        "tokens_out": 20,
        "cost_usd": pytest.approx(0.000042),
        "findings": ["improvised"],
    }.items()  # fmt: skip
    assert (mixed["cost_usd"], mixed["unpriced_calls"], mixed["model"]) == (None, 1, "gpt-4o")
    assert "≥$0.25" in cli("runs", cwd=filled).stdout
    assert cli_json("runs", "--all", "--limit", 1, cwd=filled)[0]["label"] == "GET /health"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--finding improvised --source otlp", [IMPROVISED]),
        ("--finding any", [MIXED, IMPROVISED]),
        ("--model HOME_", [MIXED]),
        ("--model gpt_4o", []),
        ("--status ERROR", [MIXED]),
        ("--min-cost 0.1", [MIXED]),
        ("--service shop --since 9999d", [IMPROVISED]),
        ("--session none", []),
        ("--since 2026-09-21T14:30:05Z", [MIXED]),
    ],
)
def test_filters(filled, flags, expected):
    assert [run["id"] for run in cli_json("runs", *flags.split(), cwd=filled)] == expected


@pytest.mark.parametrize("words", ["runs --since soon", "show nothing", "findings %", "show \udcff"])
def test_bad_input_is_explained(filled, words):
    done = cli(*words.split(), cwd=filled)
    assert done.returncode == 2
    assert done.stderr
    assert "Traceback" not in done.stderr


def test_show_puts_the_failure_beside_the_answer(filled):
    text = cli("show", IMPROVISED[:6].upper(), cwd=filled).stdout
    for expected in (
        "What does ACME",
        "$212.65",
        'x ├ get_price ticker="ACME"',
        "failed: feed timed out",
        "! └ answer",
    ):
        assert expected in text


def test_show_json_has_messages_and_stand_ins(filled):
    shown = cli_json("show", "latest", cwd=filled)
    assert (shown["id"], shown["final_answer"], shown["tools"]) == (MIXED, HOSTILE, ["lookup"])
    ask, answer = shown["tree"][0]["children"]
    (stand_in,) = ask["children"]
    assert (stand_in["stand_in"], json.loads(stand_in["inputs"][0]["text"])) == (True, {"city": "Oslo"})
    assert stand_in["outputs"][0]["text"] == "4°C"
    assert [message["role"] for message in answer["inputs"]] == ["user", "call", "result"]


def test_findings_of_one_run(filled):
    (found,) = cli_json("findings", IMPROVISED, cwd=filled)
    assert (found["run"], found["span"], found["type"]) == (IMPROVISED, span_id("answer").hex(), "improvised")
    assert (found["evidence"], found["fingerprint"]) == ([span_id("get_price").hex()], finding().fingerprint)
    assert "1 more finding;" in cli("findings", "--limit", 1, cwd=filled).stderr


@pytest.mark.parametrize("words", ["runs", "findings", "show latest"])
def test_trace_text_stays_text_and_fits(filled, words):
    lines = cli(*words.split(), cwd=filled, env={"COLUMNS": 80}).stdout.split("\n")
    assert any("[/red]" in line for line in lines)
    assert all(line.isprintable() and cell_len(line) <= 80 for line in lines)
    assert cli(*words.split(), "--json", cwd=filled).stdout.strip().isprintable()


def test_dropped_content_is_said_so(tmp_path):
    fill(tmp_path, traces(*improvising_run()), processors=PRICED | {"redact": {"content": "drop"}})
    assert "(content not kept)" in cli("show", "latest", cwd=tmp_path).stdout
    shown = cli_json("show", "latest", cwd=tmp_path)
    assert (shown["final_answer"], shown["tool_calls"]) == (None, 1)
    assert "ACME" not in json.dumps(shown)


def test_a_very_deep_tree_is_shown_whole(tmp_path):
    depth = 10_000
    fill(tmp_path, traces(root(), *(span(f"s{i}", parent=f"s{i - 1}" if i else "root") for i in range(depth))))
    assert cli("show", "latest", "--json", cwd=tmp_path).stdout.endswith('"children":[' + "]}" * (depth + 2) + "\n")
    assert f"[{depth}] s{depth - 1}" in cli("show", "latest", cwd=tmp_path).stdout


def test_own_ids_are_used_for_files_only(tmp_path, database):
    views = views_of(tmp_path, traces(*improvising_run()))
    for view in views:
        view.own_run_id, view.step.own_id = "my run", f"own-{view.step.name}"
    write(store_in(tmp_path), views, [finding(evidence=(span_id("ask").hex(),))])
    assert cli_json("runs", cwd=tmp_path)[0]["id"] == IMPROVISED
    write(store_in(tmp_path), views, source="file")
    (found,) = cli_json("findings", "my run", cwd=tmp_path)
    assert (found["run"], found["span"], found["evidence"]) == ("my run", "own-answer", ["own-ask"])


def test_every_printed_id_can_be_pasted_back(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ids")
    views = views_of(folder, traces(*(root(trace=str(i)) for i in range(6))))
    pieces = ["latest", "a", "A", "%", "_", "-", " ", "\x1b", "\0", "session-0123456789-abcdef", views[0].trace[:8]]

    @settings(max_examples=40)
    @given(st.lists(st.lists(st.sampled_from(pieces), max_size=2).map("".join), min_size=6, max_size=6, unique=True))
    def check(own_ids):
        for view, own_id in zip(views, own_ids, strict=True):
            view.own_run_id = own_id
        write(path := tmp_path_factory.mktemp("store") / "s.db", views, source="file")
        with read_store(path) as store:
            for run in store.runs(RunFilter()):
                short = store.short_id(run.key, run.own_id, run.trace)
                assert short.isprintable() and " " not in short and short[0] != "-"
                assert store.resolve(short).key == store.resolve(run.id).key == run.key

    check()


def test_an_ambiguous_prefix_lists_the_candidates(tmp_path, database):
    views = views_of(tmp_path, traces(root(trace="a"), root(trace="b")))
    views[0].own_run_id, views[1].own_run_id = "run-1", "run-2"
    write(store_in(tmp_path), views, source="file")
    with read_store(store_in(tmp_path)) as store, pytest.raises(CapybaraError, match=r"(?s)several.*run-1.*run-2"):
        store.resolve("run-")


def test_read_commands_import_nothing_heavy():
    script = "import sys; from capybara_collector.cli.commands import findings, runs, show; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    heavy = {"google", "pydantic", "grpc", "aiohttp", "opentelemetry", "psycopg"}
    assert not {name.partition(".")[0] for name in modules} & heavy


def test_absurd_figures_and_times_break_no_command(tmp_path, database):
    spans = [root(), span("a", parent="b"), span("b", parent="a"), span("", {"gen_ai.operation.name": "execute_tool"})]
    for i, figure in enumerate([1.7e308, 1.7e308, float("inf"), float("nan"), -(2**63) + 1, 2**63 - 1, "9" * 40]):
        extra = {"gen_ai.usage.cost": figure, "llm.cost.total": figure}
        spans.append(llm(f"l{i}", [says("user", "")], "", tokens=(figure, figure), at=i, extra=extra))
    spans[1].start_time_unix_nano = spans[1].end_time_unix_nano = 0
    spans[2].end_time_unix_nano = 2**64 - 1
    fill(tmp_path, traces(*spans))
    assert cli_json("show", "latest", cwd=tmp_path)["spans"] == len(spans)
    assert [cli(*words.split(), cwd=tmp_path).stderr for words in ("runs", "show latest")] == ["", ""]
