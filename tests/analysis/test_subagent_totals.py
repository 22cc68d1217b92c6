"""An agent's own token total counts beside what its subagents report, unless it only repeats that."""

import random

import pytest

from capybara_collector.analysis.run import Run
from capybara_collector.pipeline.model import Cost
from tests.analysis.test_counting import step


def lead(tokens, **fields):
    return step("root", kind="agent", until=99, tokens=tokens, **fields)


OWN_CALL = step("own")
IN_A_TOOL = [step("task", kind="tool", at=10, until=50), step("sub", "task", "agent", 11, 49)]
BENEATH = [step("sub", kind="agent", at=11, until=49)]
SUBAGENTS_CALL = step("inner", "sub", at=12, tokens=(200, 20))
CASES = {
    "a subagent in a tool": ([lead((1000, 100)), OWN_CALL, *IN_A_TOOL, SUBAGENTS_CALL], 1200),
    "with no span of the agent's own call": ([lead((1000, 100)), *IN_A_TOOL, SUBAGENTS_CALL], 1200),
    "a subagent that used more": ([lead((50, 5)), OWN_CALL, *IN_A_TOOL, SUBAGENTS_CALL], 250),
    "a subagent directly beneath": ([lead((1000, 100)), OWN_CALL, *BENEATH, SUBAGENTS_CALL], 1200),
    "a subagent with only a total": (
        [lead((1000, 100)), IN_A_TOOL[0], step("sub", "task", "agent", 11, 49, (200, 20))],
        1200,
    ),
    "the total repeats the subagent's": ([lead((200, 20)), *IN_A_TOOL, SUBAGENTS_CALL], 200),
    "a team's total, with no call of its own": ([lead((210, 20)), *BENEATH, SUBAGENTS_CALL], 200),
    "its own call reports": ([lead((1200, 120)), step("own", tokens=(1000, 100)), *IN_A_TOOL, SUBAGENTS_CALL], 1200),
    "a workflow repeats it": (
        [
            lead((1000, 100)),
            step("mid", kind="agent", until=98, tokens=(1000, 100)),
            step("own", "mid"),
            step("task", "mid", "tool", 10, 50),
            IN_A_TOOL[1],
            SUBAGENTS_CALL,
        ],
        1200,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_tokens_in_any_order(case):
    steps, tokens = CASES[case]
    for seed in range(4):
        totals = Run(random.Random(seed).sample(steps, len(steps))).totals
        assert (totals.tokens_in, totals.cost_usd) == (tokens, pytest.approx(tokens / 100))


def test_a_cost_that_the_agent_reports_is_of_its_subagents_too():
    totals = Run([lead((1000, 100), cost=Cost(7.0, reported=True)), OWN_CALL, *IN_A_TOOL, SUBAGENTS_CALL]).totals
    assert (totals.tokens_in, totals.cost_usd) == (1200, pytest.approx(7.0))
