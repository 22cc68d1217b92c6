"""Other tools' trace files: each gives the same run however it was saved, and a near miss says what it is like."""

import gzip
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from capybara_collector.receivers.files.formats import databases
from tests.cli.test_import import read
from tests.support import trace_files as files
from tests.support.process import cli, cli_json
from tests.support.transcripts import jsonl, write

RUN = {"llm_calls": 2, "tool_calls": 1, "tokens_in": 200, "tokens_out": 20, "failed_tools": ["times"]}
RUN |= {"question": files.QUESTION, "final_answer": files.ANSWER, "model": "gpt-4o"}


def shown(tmp_path, text):
    write(tmp_path / "trace", text)
    assert cli_json("import", "trace", cwd=tmp_path)["runs"] == 1
    return cli_json("show", "latest", cwd=tmp_path)


@pytest.mark.parametrize("export", files.EXPORTS)
def test_each_export_gives_the_run(tmp_path, export):
    run = shown(tmp_path, json.dumps(export()))
    assert {key: run[key] for key in RUN} == RUN
    assert len(run["tree"]) == 1
    if export in files.WITH_OTLP_IDS:
        assert (run["trace_id"], run["duration_ms"], run["start"][:19]) == (files.TRACE, 4000, "2026-03-01T00:00:00")


@pytest.mark.parametrize(
    "printed", [files.node_console(), [json.dumps(span, indent=4) + "\n" for span in files.python_console()]]
)
def test_console_output_is_found_among_the_programs_own(tmp_path, printed):
    run = shown(tmp_path, "Starting {\n" + "[info] it's working\n".join(printed).replace("\n", "\r\n") + "Done\n")
    assert {key: run[key] for key in RUN} == RUN


@pytest.mark.parametrize("export", files.EXPORTS)
def test_the_way_that_a_file_was_saved_changes_nothing(tmp_path, export):
    def spans(data):
        batches, problems = read(tmp_path, data)
        assert not problems
        return [batch.request for batch in batches]

    records = export()
    indented = json.dumps(records, indent=2, ensure_ascii=False).encode()
    savings = [indented, b"\xef\xbb\xbf\n" + indented.replace(b"\n", b"\r\n"), gzip.compress(indented)]
    savings.append(json.dumps([records]).encode())
    if export is not files.anthropic_messages:  # whose run is named differently when it can grow
        savings += [jsonl(records).encode(), "".join(json.dumps(each, indent="\t") for each in records).encode()]
    assert (clean := spans(json.dumps(records).encode()))
    assert [spans(data) == clean for data in savings] == [True] * len(savings)


@pytest.mark.parametrize("export", [files.jaeger, files.langfuse, files.atif])
def test_numbers_may_be_text(tmp_path, export):
    run = shown(tmp_path, re.sub(r'(?<=": )(\d+)', r'"\1"', json.dumps(export())))
    assert {key: run[key] for key in RUN} == RUN


def test_a_convention_is_known_by_its_attributes_where_the_file_has_no_scope(tmp_path):
    attributes = {"monocle_apptrace.version": "0.6", "span.type": "inference", "entity.2.name": "gpt-4o"}
    events = [{"name": "metadata", "attributes": {"prompt_tokens": 7, "completion_tokens": 2}}]
    run = shown(tmp_path, json.dumps(files.python_console()[0] | {"attributes": attributes, "events": events}))
    assert (run["model"], run["tokens_in"], run["tokens_out"]) == ("gpt-4o", 7, 2)


def test_each_list_of_messages_is_a_run_and_a_last_result_is_kept(tmp_path):
    whole, [request] = files.anthropic_messages(), files.openai_messages()
    write(tmp_path / "a.jsonl", [whole, whole[:3], request["messages"][:3]])
    cli_json("import", "a.jsonl", cwd=tmp_path)
    runs = cli_json("runs", cwd=tmp_path)
    assert sorted((run["llm_calls"], run["tool_calls"]) for run in runs) == [(1, 1), (1, 1), (2, 1)]


def test_a_file_of_messages_that_grows_stays_one_run(tmp_path):
    for count in 3, 4:
        write(tmp_path / "chat.jsonl", files.anthropic_messages()[:count])
        cli_json("import", "chat.jsonl", cwd=tmp_path)
    assert [(run["llm_calls"], run["tool_calls"]) for run in cli_json("runs", cwd=tmp_path)] == [(2, 1)]


def test_an_atif_subagent_counts_only_its_own_steps(tmp_path):
    [parent], [child] = files.atif(), files.atif()
    child["steps"][1]["is_copied_context"] = True
    parent["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] = [{"trajectory_id": "child"}]
    run = shown(tmp_path, json.dumps(parent | {"subagent_trajectories": [child | {"trajectory_id": "child"}]}))
    assert (run["llm_calls"], run["tool_calls"], run["tokens_in"]) == (3, 1, 300)
    assert cli_json("cost", cwd=tmp_path)["total"]["subagent_tokens"] == 110


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(files.jaeger()[0])[:400], "most like a Jaeger trace"),
        (json.dumps(files.langfuse()[0], indent=2)[:900], "most like a Langfuse export"),
        (json.dumps(files.atif()).replace("steps", "turns"), 'nearly an ATIF trajectory, but "steps" is missing'),
        (json.dumps(files.zipkin()).replace("timestamp", "at"), "nearly a list of spans (Zipkin"),
        ("trace_id,span_id,name\n1,2,chat\n", "most like a list of spans"),
        ("", "no agent run"),
        ("[]", "no agent run"),
        (json.dumps([span | {"tags": {}} for span in files.zipkin()]), "no agent run"),
    ],
    ids=range(8),
)
def test_a_file_that_gives_no_run_fails_and_says_why(tmp_path, text, message):
    done = cli("import", write(tmp_path / "trace", text), cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr


def test_a_file_without_a_run_is_named_beside_the_others(tmp_path):
    write(tmp_path / "in/a.json", files.jaeger())
    write(tmp_path / "in/b.json", "[]")
    done = cli("import", "in", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "No agent run in 1 file: in/b.json.\n")


def test_the_documented_plugin_adds_a_format(tmp_path):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    write(tmp_path / "lib/acme.py", re.search(r"## A file format.*?```python\n(.*?)```", page, re.DOTALL)[1])
    write(tmp_path / "lib/acme-1.dist-info/entry_points.txt", "[capybara.formats]\nacme = acme:AcmeLog\nbad = gone:X\n")
    write(tmp_path / "a.jsonl", [{"acme_run": "r", "id": "1", "tool": "ls", "at": "2026-03-01T00:00:00Z"}])
    done = cli("import", "a.jsonl", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "lib")}, fresh=True)
    assert done.returncode == 0 and "cannot load the file format bad" in done.stderr
    assert cli_json("show", "r", cwd=tmp_path)["tools"] == ["ls"]


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_database_is_read_as_it_was_while_its_program_writes(tmp_path, journal):
    with closing(sqlite3.connect(tmp_path / "db", timeout=0, isolation_level=None)) as program:
        program.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        with databases.snapshot(tmp_path / "db") as db:
            assert len(db.execute("SELECT n FROM t").fetchall()) == 1
            program.execute("INSERT INTO t VALUES (2)")
            assert len(db.execute("SELECT n FROM t").fetchall()) == 1
    with databases.snapshot(tmp_path / "db") as db:
        assert len(db.execute("SELECT n FROM t").fetchall()) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["db"]
