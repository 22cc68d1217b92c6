"""Which figures a source backs, and what a finding shows of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capybara_collector.analysis.text.figures import backed_keys, claims_in
from tests.support.harness import pass_through
from tests.support.otlp import llm, root, says, span, traces


def unbacked(answer, source):
    known = set(backed_keys(source))
    return [claim.written for claim in claims_in(answer) if known.isdisjoint(claim.keys)]


def findings(folder, answer, history=(), content="keep"):
    attributes = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Bags cost €40."}
    spans = [span("search", attributes, at=1), llm("answer", [*history, says("user", "Fee?")], answer, at=2), root()]
    sink = pass_through(folder, [traces(*spans)], {"normalise": None, "redact": {"content": content}, "detect": None})
    return [finding.summary for finding in sink.findings if finding.type == "unsupported_claim"]


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("1 250,50 €", "EUR 1250.5"),
        ("CHF 12'400", "12,400 francs"),
        ("₹1,25,000", "1.25 lakh"),
        ("约35万人", "350,000 people"),
        ("$2.5M", "2,500,000 dollars"),
        ("325 staff", "three hundred and twenty-five staff"),
        ("the 21st time", "the twenty-first time"),
        ("over 600 homes", "648 homes"),
        ("37%", '{"share": 0.37}'),
        ("for 26 years", "from 1990 to 2016"),
        ("12 boxes at $15 make $180", "12 boxes. Each of them, whatever its size or colour and wherever it goes: $15"),
        ("50 miles (80 km)", "50 miles"),
        ("An A320, at 14:35, for COVID-19: see https://x.example/77 or `sleep 90`", ""),
    ],
)
def test_a_figure_is_backed_in_another_form(answer, source):
    assert unbacked(answer, source) == []


@pytest.mark.parametrize(
    ("answer", "source", "figure"),
    [
        ("30 minutes", "27 minutes", "30"),
        ("about 90 homes", "60 homes", "90"),
        ("since 2000", "since 2014", "2000"),
        ("$185", "$1,850", "185"),
        ("up 7%", "up 4%", "7"),
        ("It takes USD250.", "", "250"),
        ("The count is 45. That is all.", "", "45"),
    ],
)
def test_a_near_figure_is_not_backed(answer, source, figure):
    assert unbacked(answer, source) == [figure]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1100, 10**11), st.sampled_from(["", ",", ".", " ", "'", "\u202f"]))
def test_separators_change_nothing(cents, separator):
    whole = f"{cents // 100:,}".replace(",", separator)
    answer = f"It costs {whole}{',' if separator == '.' else '.'}{cents % 100:02} in all."
    assert unbacked(answer, f"price: {cents / 100}") == []
    assert len(unbacked(answer, "no price")) == 1


@pytest.mark.parametrize(("content", "shown"), [("keep", "147.80"), ("drop", "a figure")])
def test_the_figure_is_quoted_only_where_content_is_kept(tmp_path, content, shown):
    expected = f"the answer gives {shown}, found in no retrieved document"
    assert findings(tmp_path, "A bag is €40, a bike €147.80.", content=content) == [expected]


def test_no_part_of_a_masked_secret_is_quoted(tmp_path):
    [summary] = findings(tmp_path, "Pay with 4539 1488 0343 6467 at the desk.")
    assert "6467" not in summary


def test_an_earlier_turn_backs_a_figure(tmp_path):
    history = [says("user", "I was quoted 1250.0 for the bike."), says("assistant", "Noted.")]
    assert findings(tmp_path, "Your €1,250 quote stands.", history) == []
