"""`capybara search`, and the filters that it shares with `runs`."""

import pytest

from capybara_collector.store.queries.browsing import find_phrase
from capybara_collector.store.reader import RunFilter, read_store
from tests.support.otlp import improvising_run, llm, says, trace_id, traces
from tests.support.process import cli, cli_json
from tests.support.stores import fill

DAY = 86400


def asked(trace, answer, day=0, **extra):
    return llm("root", [says("user", f"Question {trace}")], answer, trace=trace, at=day * DAY, extra=extra)


def fill_folder(folder):
    newer = traces(asked("new", "Your refund, of $40, is on its way.\x1b[2J\u202e", 10, **{"user.id": "ann"}))
    newer.resource_spans[0].resource.attributes.add(key="service.version").value.string_value = "2.0"
    fill(folder, traces(asked("old", "A REFUND of 40 euros"), asked("near", "Of 40 orders, one refund", 1)), newer)


def ids(*traces):
    return [trace_id(each).hex() for each in traces]


def test_it_finds_words_in_order_whatever_their_case_and_punctuation(filled):
    found = cli_json("search", "refund of", "40", cwd=filled)
    assert [run["id"] for run in found] == ids("new", "old")
    assert (found[1]["role"], found[1]["excerpt"]) == ("assistant", "A REFUND of 40 euros")


def test_the_table_has_safe_excerpts_and_says_what_it_leaves_out(filled):
    done = cli("search", "refu", "--limit", 1, cwd=filled)
    assert r"assistant: Your refund, of $40, is on its way.\x1b[2J\u202e" in done.stdout
    assert done.stderr == "More runs match; --limit shows more.\n"
    assert cli("search", '"nothing* OR', cwd=filled).stderr == "No run matches.\n"
    assert cli("search", "?!", cwd=filled).returncode == 2


@pytest.mark.parametrize("command", [["runs"], ["search", "refund"]])
@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (["--until", "2026-09-25"], ["near", "old"]),
        (["--service-version", "2.0"], ["new"]),
        (["-user", "ann"], ["new"]),
    ],
)
def test_filters(filled, command, option, expected):
    assert [run["id"] for run in cli_json(*command, *option, cwd=filled)] == ids(*expected)


@pytest.mark.parametrize("command", [["runs"], ["search", "refund"]])
def test_a_mistyped_finding_is_not_taken_for_a_clean_store(filled, command):
    assert cli(*command, "--finding", "loops", cwd=filled).stderr == "No run matches. Did you mean --finding loop?\n"
    assert cli(*command, "--finding", "loop", cwd=filled).stderr == "No run matches.\n"


def test_it_says_when_content_was_dropped(tmp_path, database):
    fill(tmp_path, traces(*improvising_run()), processors={"normalise": {}, "redact": {"content": "drop"}})
    done = cli("search", "ACME", "--json", cwd=tmp_path)
    assert (done.stdout, "without their content" in done.stderr) == ("[]\n", True)


def test_a_search_that_runs_out_of_time_says_so(tmp_path, database):
    spans = [asked("first", "to be or not"), *(asked(str(n), f"not {n} or be to") for n in range(500))]
    with read_store(fill(tmp_path, traces(*spans))) as store:
        hurried = find_phrase(store, "to be or not", RunFilter(), 50, timeout=1e-9)
        thorough = find_phrase(store, "to be or not", RunFilter(), 50, timeout=None)
    assert (hurried.matches, hurried.gave_up) == ([], True)
    assert ([run.id for run, _ in thorough.matches], thorough.gave_up) == (ids("first"), False)
