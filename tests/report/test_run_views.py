"""What every viewer says of a run: its context windows, its costs, what is new in a turn, and safe text."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capybara_collector.debugger.context import windows
from capybara_collector.pipeline.model import Body, Message
from capybara_collector.report.costs import ranked
from capybara_collector.report.safe_text import spelled_out, width_of, wrapped
from capybara_collector.report.turns import split_turn
from capybara_collector.store.reader import read_store
from tests.support.otlp import calls, llm, returns, root, says
from tests.support.tui import fill

RULES, QUESTION, CALL = says("system", "r" * 400), says("user", "q" * 200), calls("read", {})
RESULT = returns("x" * 4000)


def of_run(folder, function, *spans):
    with read_store(asyncio.run(fill(folder / "s.db", root(), *spans))) as reader:
        return function(reader.load(reader.resolve("latest").key))


def turn(number, inputs, tokens, output=CALL, **options):
    return llm(f"turn {number}", inputs, output, tokens=(tokens, 5), at=number, **options)


def test_a_whole_history_is_divided_and_its_drops_marked(tmp_path):
    later = [calls("read", {"page": 2}, "c2"), returns("y" * 4000, "c2")]
    first, grown, side_call, slid, summarised = of_run(
        tmp_path,
        windows,
        turn(1, [RULES, QUESTION], 150),
        turn(2, [RULES, QUESTION, CALL, RESULT], 1150),
        turn(3, [says("system", "Give it a title."), says("user", "A file")], 8, "Files"),
        turn(4, [RULES, QUESTION, *later], 1160),
        turn(5, [RULES, says("user", "In short: nothing yet.")], 110),
    )
    assert first.sections == {"system": 100, "tools": 0, "history": 50, "results": 0, "unrecorded": 0}
    assert grown.sections["results"] == pytest.approx(1000, abs=5)
    assert not any(window.dropped for window in (first, grown, side_call))
    assert (slid.dropped_tokens, slid.dropped_messages) == (0, 2)
    assert summarised.dropped_tokens == 1050


def test_a_log_of_new_messages_is_added_up(tmp_path):
    found = of_run(
        tmp_path,
        windows,
        turn(1, [QUESTION], 20_050),
        turn(2, [RESULT], 21_050),
        turn(3, [returns("y" * 4000)], 22_050),
        turn(4, [says("user", "s" * 400)], 15_100),
    )
    assert [window.sections["unrecorded"] for window in found] == [20_000, 20_000, 20_000, 15_000]
    assert [window.sections["results"] for window in found] == pytest.approx([0, 1000, 2000, 0], abs=5)
    assert [window.dropped_tokens for window in found] == [0, 0, 0, 6950]
    assert all(sum(window.sections.values()) == window.tokens for window in found)


def test_separate_questions_drop_nothing(tmp_path):
    batch = [turn(n, [RULES, says("user", "q" * 4000 * (4 - n))], 1000 * (4 - n), "Yes.") for n in (1, 2, 3)]
    assert [window.dropped for window in of_run(tmp_path, windows, *batch)] == [False] * 3


def test_calls_are_ranked_dearest_first_and_unpriced_last(tmp_path):
    spans = [turn(1, [QUESTION], 100), turn(2, [QUESTION], 9000, model="home-made"), turn(3, [QUESTION], 900)]
    charges = of_run(tmp_path, lambda stored: ranked(stored.run), *spans)
    assert [(charge.turn, charge.usd is None) for charge in charges] == [(3, False), (1, False), (2, True)]
    assert sum(charge.share for charge in charges) == pytest.approx(1)


@pytest.mark.parametrize(
    ("roles", "new"),
    [
        ("system tools user", "user"),
        ("system user call result result tools", "result result"),
        ("user assistant user assistant", "user assistant"),
        ("", ""),
    ],
)
def test_what_is_new_in_a_turn(roles, new):
    inputs = [Message(Body(role, "", b"", {})) for role in roles.split()]
    earlier, found = split_turn(inputs)
    assert [message.role for message in found] == new.split()
    assert len(earlier) + len(found) == len(inputs)


@given(st.text(st.sampled_from("ab  \n\t界\x1b\u202e\u0301") | st.characters()), st.integers(2, 30))
def test_wrapping_is_safe_fits_and_loses_nothing(text, width):
    lines = wrapped(text, width)
    assert all(line.isprintable() and width_of(line) <= width for line in lines)
    whole = "".join(spelled_out(line.expandtabs().rstrip()) for line in text.rstrip().lstrip("\r\n").splitlines())
    assert "".join(lines).replace(" ", "") == whole.replace(" ", "")
