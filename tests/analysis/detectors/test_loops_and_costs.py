"""Loops, lack of progress, cost spikes, cache misses and budgets, on traffic as SDKs send it."""

import json
import random

import pytest

from tests.support.harness import pass_through
from tests.support.otlp import calls, llm, returns, root, says, span, span_id, tool, traces
from tests.support.process import ROOT, Capybara, cli_json, wait_for

TYPES = {"loop", "no_progress", "cost_spike", "cache_miss", "budget"}
SONNET = "claude-sonnet-4-5"  # a million tokens cost $3.75 to write to the cache and $0.30 to read
AGENT = {"gen_ai.operation.name": "invoke_agent"}


@pytest.fixture
def found(tmp_path_factory):
    """The findings, which must be the same with content dropped and the spans shuffled."""

    def judge(spans, **detectors):
        def findings(redact, requests):
            processors = {"normalise": {}, "price": {}, "redact": redact, "detect": {"detectors": detectors}}
            sink = pass_through(tmp_path_factory.mktemp("run"), requests, processors)
            return sorted((f for f in sink.findings if f.type in TYPES), key=lambda f: (f.time, f.rule))

        spans = [*spans, root()]
        kept = findings({}, [traces(*spans)])
        random.Random(1).shuffle(spans)
        dropped = findings({"content": "drop"}, [traces(*spans[::2]), traces(*spans)])
        assert [(f.id, f.severity, f.summary) for f in dropped] == [(f.id, f.severity, f.summary) for f in kept]
        return kept

    return judge


def working(steps, *, traced=True, parent="root", offset=0.0, nudge=()):
    """An agent that makes each call of `steps`, a tool, its arguments and its result, on a turn of its own."""
    history = [says("user", "Find my order."), *nudge]
    for n, (name, arguments, result) in enumerate(steps):
        id = f"{parent}{n}"
        yield llm(f"turn {id}", history, calls(name, arguments, id), parent=parent, at=offset + 2 * n + 1)
        if traced:
            extra = {"gen_ai.tool.call.id": id}
            yield tool(name, arguments, result, id=id, extra=extra, parent=parent, at=offset + 2 * n + 2)
        history = [*history, calls(name, arguments, id), returns(result, id), *nudge]
    yield llm(f"answer {parent}", history, "No luck.", parent=parent, at=offset + 2 * len(steps) + 1)


SEARCH, LIST = ("search", {"q": "order"}, "nothing"), ("list", {}, "empty")


def test_a_loop_is_one_finding_that_stays_put_as_it_grows(found):
    assert found(working([SEARCH] * 2)) == []
    [short], [long] = found(working([SEARCH] * 4)), found(working([SEARCH] * 30 + [LIST] + [SEARCH] * 4))
    assert [each.id for each in found(working([SEARCH] * 3))] == [short.id]
    assert (short.id, short.span) == (long.id, span_id("root0").hex())
    assert (long.severity, long.summary) == ("warning", "search was called 30 times in a row with the same arguments")


def test_a_cycle_has_one_fingerprint_wherever_it_is_entered(found):
    [one], [other] = found(working([SEARCH, LIST] * 4)), found(working([LIST, SEARCH] * 5))
    assert one.fingerprint == other.fingerprint
    assert "search → list ran 4 times" in one.summary


@pytest.mark.parametrize(
    ("results", "severity"), [("abcd", "note"), ("aaaab", "note"), ("abbb", "warning"), ("aaaa", "warning")]
)
def test_a_loop_whose_results_change_is_a_note(found, results, severity):
    assert [f.severity for f in found(working([("status", {"job": 1}, each) for each in results]))] == [severity]


@pytest.mark.parametrize("options", [{"traced": False}, {"nudge": [says("user", "Choose the next step.")]}])
def test_a_loop_shows_without_tool_spans_and_through_a_fixed_nudge(found, options):
    assert [f.type for f in found(working([SEARCH] * 4, **options))] == ["loop"]


def test_a_loop_shows_where_results_come_back_in_the_users_voice(found):
    spans = []
    for n in range(4):
        spans += [llm(f"turn {n}", [says("user", f"Observation {n}")], "Action: search", at=2 * n + 1)]
        spans += [tool(*SEARCH, id=f"t{n}", at=2 * n + 2)]
    assert [f.type for f in found(spans)] == ["loop"]


def test_agents_working_at_once_neither_hide_nor_make_a_loop(found):
    def team(*work):
        for n, steps in enumerate(work):
            yield span("worker", AGENT, id=f"w{n}", took=100)
            yield from working(steps, parent=f"w{n}", offset=n / 10)

    assert [f.tool for f in found(team([SEARCH] * 4, [("read", {"n": n}, "x") for n in range(4)]))] == ["search"]
    assert found(team(*[[SEARCH]] * 4)) == []


def test_arguments_cut_off_by_a_length_limit_are_not_compared(found):
    cut = {"gen_ai.tool.call.arguments": json.dumps({"text": "a" * 300})[:256]}
    assert found(tool("write", {}, "ok", id=f"t{n}", at=n + 1, extra=cut) for n in range(5)) == []


def chatting(turns, *, answer="Noted."):
    """Each turn repeats the history, and may set `system`, `tools`, `first`, `model`, `pause` and its tokens."""
    history, at = [], 0
    for n, turn in enumerate(turns):
        history.append(says("user", f"Question {n}"))
        history[0] = says("user", turn.get("first", "Question 0"))
        at += 1 + turn.get("pause", 0)
        read, write = turn.get("read", 0), turn.get("write", 0)
        extra = {
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": turn.get("system", "Help.")}]),
            "gen_ai.tool.definitions": json.dumps([{"type": "function", "name": turn.get("tools", "search")}]),
            "gen_ai.usage.cache_read.input_tokens": read,
            "gen_ai.usage.cache_creation.input_tokens": write,
        }
        tokens = (read + write + turn.get("fresh", 0), 10)
        yield llm(f"turn {n}", history, answer, tokens=tokens, model=turn.get("model", SONNET), extra=extra, at=at)
        history.append(says("assistant", answer))


def test_a_standstill_is_one_finding_and_history_is_not_a_repeat(found):
    answer = "I need the order number before I can look into the refund."
    assert found(chatting([{}] * 2, answer=answer)) == []
    [finding] = found(chatting([{}] * 7, answer=answer))
    assert (finding.type, finding.span) == ("no_progress", span_id("turn 0").hex())
    assert finding.summary == f"{SONNET} gave the same answer on 7 turns"


WARM = [{"write": 99_000}, *[{"read": 99_000 + 250 * n, "write": 250} for n in range(4)]]


@pytest.mark.parametrize(
    ("change", "rule", "words"),
    [
        ({"system": "Help. It is noon."}, "system", "the system prompt changed"),
        ({"tools": "lookup"}, "tools", "the tool definitions changed"),
        ({"first": "Something else"}, "history", "an earlier message changed"),
        ({"pause": 600}, "expired", "the cache expired after a pause of 10m00s"),
        ({}, "evicted", "the prompt was unchanged, so the provider dropped it"),
    ],
)
def test_a_cache_miss_names_its_cause_and_price_and_is_no_spike(found, change, rule, words):
    [miss] = found(chatting([*WARM, {"write": 100_250, **change}]))
    assert (miss.type, miss.rule, miss.span) == ("cache_miss", rule, span_id("turn 5").hex())
    assert miss.summary == f"100,000 cached tokens were paid for again (about $0.3450 lost): {words}"


def test_misses_with_one_cause_are_summed_where_writes_are_not_reported(found):
    turns = [{"fresh": 20_000}, {"read": 20_000}, *({"fresh": 20_100, "system": f"It is {n}."} for n in range(3))]
    [miss] = found(chatting([turn | {"model": "gpt-4o"} for turn in turns]))
    assert miss.summary.startswith("60,000 cached tokens were paid for again over 3 turns (about $0.0750 lost)")


def test_an_unpriced_miss_is_not_free(found):
    [miss] = found(chatting([turn | {"model": "house-model"} for turn in [*WARM, {"write": 100_250}]]))
    assert "(unpriced)" in miss.summary


def test_a_side_call_with_its_own_prompt_is_no_miss(found):
    extra = {"gen_ai.usage.cache_creation.input_tokens": 100_000}
    prompt = [says("system", "Judge this."), says("user", "A transcript")]
    side = llm("side", prompt, "Fine.", tokens=(100_000, 5), model=SONNET, extra=extra, at=2.6, took=0.2)
    assert found([*chatting(WARM), side]) == []


def test_turns_under_a_new_agent_span_each_are_one_conversation(found):
    spans = list(chatting([*WARM, {"write": 100_250, "system": "Other."}]))
    for n, turn in enumerate(spans[:]):
        turn.parent_span_id = span_id(f"node {n}")
        spans.append(span("agent", AGENT, id=f"node {n}", at=n + 1))
    assert [f.rule for f in found(spans)] == ["system"]


def test_a_spike_is_reported_once_and_names_the_tool_that_fed_it(found):
    spans = []
    for n, size in enumerate([2000, 2000, 2000, 90_000, 90_500, 91_000]):
        spans += [llm(f"turn {n}", [], calls("dump", {"n": n}), tokens=(size, 0), at=2 * n + 1)]
        spans += [tool("dump", {"n": n}, "rows", id=f"t{n}", at=2 * n + 2)]
    [spike] = found(spans)
    assert (spike.type, spike.tool, spike.span) == ("cost_spike", "dump", span_id("turn 3").hex())
    assert spike.summary.endswith("45 times the last 3 turns' mean: its input grew after dump")


def test_each_limit_is_raised_on_the_span_that_crossed_it(found):
    turns = [{"fresh": 9990, "model": "house-model"}, *[{"fresh": 9990}] * 5]
    assert found(chatting(turns)) == []
    limits = {"max_tokens": 20_000, "max_cost_usd": 0.07, "max_turns": 4, "max_duration": "6s"}
    findings = found(chatting(turns), budget=limits)
    assert [(f.rule, f.span) for f in findings] == [
        (rule, span_id(f"turn {n}").hex()) for n, rule in enumerate(["tokens", "cost", "turns", "duration"], 2)
    ]
    assert findings[1].summary == "the run passed its limit of $0.0700, at $0.0904, not counting unpriced calls"


@pytest.mark.slow
def test_a_budget_is_raised_while_the_run_is_still_going(tmp_path):
    config = (ROOT / "corpus/budget/pipeline.yaml").read_text()
    config = config.replace("  otlp:\n", "  otlp: {protocols: {http: {endpoint: '${env:CAPYBARA_OTLP_HTTP}'}}}\n")
    (tmp_path / "pipeline.yaml").write_text(config.replace("  detect:\n", "  detect:\n    idle: 1h\n"))
    with Capybara(tmp_path, "-c", "pipeline.yaml") as running:
        assert running.post(traces(*chatting([{}] * 7))) == 200
        findings = wait_for(lambda: cli_json("findings", cwd=tmp_path))
    assert [finding["summary"] for finding in findings] == ["the run passed its limit of 6 model calls"]
