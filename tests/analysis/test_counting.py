"""A call is counted once, and order does not matter."""

import random

import pytest

from capybara_collector.analysis.calls.identity import is_unique
from capybara_collector.analysis.run import Run
from capybara_collector.pipeline.model import Cost, MessageOutline, Step, Usage


def step(span, parent="root", kind="llm", at=0, until=None, tokens=None, **fields):
    usage = Usage(*tokens) if tokens else None
    cost = Cost(tokens[0] / 100) if tokens else None
    fields = {"usage": usage, "cost": cost, "model": "m"} | fields
    return Step(
        span, "" if span == "root" else parent, span, at, at + 5 if until is None else until, kind=kind, **fields
    )


def outline(role, call_id="", name=""):
    return MessageOutline(role, call_id, name, False, {})


ROOT = step("root", kind="agent", until=1000)

# name: the steps, then the model calls and input tokens that they come to
CASES = {
    "an agent repeats its children's total": (
        [
            step("root", kind="agent", until=99, tokens=(30, 3)),
            step("a", tokens=(10, 1)),
            step("b", at=9, tokens=(20, 2)),
        ],
        2,
        30,
    ),
    "only the agent reports usage": ([step("root", kind="agent", until=99, tokens=(30, 3)), step("a")], 1, 30),
    "only the agent and an embedding beneath it report usage": (
        [step("root", kind="agent", until=99, tokens=(30, 3)), step("a"), step("e", kind="other", tokens=(8, 0))],
        1,
        38,
    ),
    "a wrapper repeats an embedding's usage": (
        [ROOT, step("w", kind="other", tokens=(8, 0)), step("e", "w", "other", tokens=(8, 0))],
        0,
        8,
    ),
    "one call inside another, through a plain span": (
        [ROOT, step("a", until=9, tokens=(10, 1)), step("http", "a", "other"), step("b", "http", at=1, tokens=(10, 1))],
        1,
        10,
    ),
    "a wrapper around two calls": (
        [
            ROOT,
            step("w", until=50, tokens=(30, 2)),
            step("a", "w", tokens=(10, 1)),
            step("b", "w", at=9, tokens=(20, 1)),
        ],
        2,
        30,
    ),
    "twins with one response id": (
        [ROOT, step("a", until=9, tokens=(10, 1), response_id="r"), step("b", at=1, tokens=(10, 1), response_id="r")],
        1,
        10,
    ),
    "a gateway's child span, with its clock ahead": (
        [ROOT, step("a", tokens=(10, 1), scope="x"), step("b", "a", at=50, tokens=(10, 1), scope="y")],
        1,
        10,
    ),
    "a stored response that is fetched again": (
        [ROOT, *(step(f"s{at}", at=at, tokens=(10, 1), response_id="resp_7f3a9c1e55d0") for at in (0, 100, 200))],
        1,
        10,
    ),
    "a request id in common, and other counts": (
        [
            ROOT,
            step("a", tokens=(10, 2), scope="x", request_id="req_011CTq8Zr5wY"),
            step("b", at=100, tokens=(10, 1), scope="y", request_id="req_011CTq8Zr5wY"),
        ],
        1,
        10,
    ),
    "200 concurrent calls, each traced twice": (
        [
            ROOT,
            *(step(f"a{n}", at=n, until=900, tokens=(10, 1), scope="x", response_id=f"r{n}") for n in range(200)),
            *(step(f"b{n}", at=300 + n, until=800, tokens=(10, 1), scope="y", response_id=f"r{n}") for n in range(200)),
        ],
        200,
        2000,
    ),
    "200 concurrent calls, each traced twice with no id": (
        [
            ROOT,
            *(step(f"a{n}", at=n, until=900, tokens=(10, 1), scope="x") for n in range(200)),
            *(step(f"b{n}", at=300 + n, until=800, tokens=(10, 1), scope="y") for n in range(200)),
        ],
        200,
        2000,
    ),
    "twins from two libraries, with no id": (
        [ROOT, step("a", until=9, tokens=(10, 1), scope="x"), step("b", at=1, tokens=(10, 1), scope="y")],
        1,
        10,
    ),
    "concurrent calls that happen to be alike": (
        [ROOT, step("a", until=9, tokens=(10, 1)), step("b", at=1, tokens=(10, 1))],
        2,
        20,
    ),
    "a server that repeats its response id": (
        [ROOT, step("a", tokens=(10, 1), response_id="r"), step("b", at=9, tokens=(10, 1), response_id="r")],
        2,
        20,
    ),
    "a model call inside a tool inside a streamed call": (
        [ROOT, step("a", until=50, tokens=(10, 1)), step("t", "a", "tool", 1, 20), step("b", "t", at=2, tokens=(7, 1))],
        2,
        17,
    ),
    "each turn is the child of the one before": (
        [ROOT, step("a", tokens=(10, 1)), step("b", "a", at=9, tokens=(20, 1))],
        2,
        30,
    ),
    "the parent never comes": ([step("a", "lost", tokens=(10, 1)), step("b", "lost", at=9, tokens=(20, 1))], 2, 30),
    "the span between an agent and its calls never comes": (
        [step("root", kind="agent", until=99, tokens=(10, 1)), step("a", "lost", at=1, tokens=(10, 1))],
        1,
        10,
    ),
    "a parent cycle": ([step("x", "y", "other"), step("y", "x", "other"), step("a", "y", tokens=(10, 1))], 1, 10),
    "a span comes again, later and larger": (
        [ROOT, step("a", tokens=(10, 1)), step("a", until=6, tokens=(4, 1))],
        1,
        4,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_calls_and_tokens_in_any_order_and_repeated(case):
    steps, calls, tokens = CASES[case]
    for seed in range(8):
        run = Run(random.Random(seed).sample(steps * 2, 2 * len(steps)))
        assert (len(run.llm_calls), run.totals.tokens_in) == (calls, tokens)
        assert run.totals.cost_usd == pytest.approx(tokens / 100)
        assert len(run.tree.top_down) == len({each.span for each in steps})


def test_a_partial_sum_is_not_the_cost():
    totals = Run([ROOT, step("a", tokens=(100, 1)), step("b", at=9, tokens=(50, 1), cost=None)]).totals
    assert (totals.cost_usd, totals.priced_usd, totals.unpriced_calls) == (None, 1.0, 1)


def test_a_call_that_failed_before_using_tokens_leaves_the_run_priced():
    assert Run([ROOT, step("a", failed=True), step("b", at=9, tokens=(100, 1))]).totals.cost_usd == 1.0


def test_the_main_model_is_the_one_that_cost_most():
    cheap = [step(f"c{i}", at=10 * i, tokens=(900, 1), cost=Cost(0.1), model="small") for i in range(3)]
    assert Run([ROOT, *cheap, step("d", at=90, tokens=(50, 1), model="large")]).totals.main_model == "large"


def test_a_client_and_its_server_are_one_tool_call():
    client = step("client", kind="tool", until=9, tool="files_read")
    run = Run([ROOT, client, step("server", "client", "tool", 1, tool="read", failed=True)])
    assert [(call.failed, len(call.call.spans)) for call in run.tool_calls] == [(True, 2)]


def test_messages_stand_in_for_a_tool_with_no_span():
    asks = step("a", outputs=[outline("call", "1", "traced"), outline("call", "2", "untraced")])
    reads = step(
        "b", at=20, inputs=[outline("result", "1"), outline("result", "2")], outputs=[outline("call", "3", "never_run")]
    )
    run = Run([ROOT, asks, step("t", kind="tool", at=9, tool="traced"), reads])
    assert sorted((call.tool, call.step.span, call.read_by.step.span) for call in run.tool_calls) == [
        ("traced", "t", "b"),
        ("untraced", "b", "b"),
    ]


def test_a_chain_ten_thousand_deep():
    steps = [step(str(i), str(i - 1), "other", at=i) for i in range(10_000)]
    assert Run([*steps, step("a", "9999", tokens=(10, 1))]).totals.tokens_in == 10


def test_only_an_id_that_looks_random_is_trusted_alone():
    random_ids = ("resp_7f3a9c1e55d0", "gen-1750000000-kTq3Zr8w", "mZ9-aLq_BuWk-8YPx_jM4Qc", "msg_bdrk_01Xk7Qp2mN9v")
    assert all(map(is_unique, (*random_ids, "0b5f1c1e-7d0a-4c53-9d7e-3f2a6b8c9e10")))
    repeated = ("", "ocgo", "chatcmpl-373", "msg_responses", "chatcmpl-mock-response-1", "msg_000000000000000001")
    assert not any(map(is_unique, repeated))
