"""Usage objects in each provider's and library's spelling, read and priced."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.processors.normalise.normaliser import SpanNormaliser
from capybara_collector.processors.normalise.rules import built_in
from capybara_collector.processors.price.pricer import Pricer
from tests.support.otlp import calls, span, traces

NORMALISER, PRICER = SpanNormaliser(built_in()), Pricer({})
DECEMBER_2026 = 1_796_200_000 * 10**9
SONNET, GEMINI = "claude-sonnet-4-6", "gemini-2.5-flash"


def read(model, attributes, scope="test"):
    encoded = {key: json.dumps(value) if isinstance(value, dict) else value for key, value in attributes.items()}
    call = span("s", {"gen_ai.operation.name": "chat", "gen_ai.request.model": model} | encoded)
    view = Batch(DataType.TRACES, traces(call, scope=scope), "otlp").views[0]
    view.step.start = DECEMBER_2026
    NORMALISER.read(view)
    PRICER.price(view.step)
    return view.step


def counts(input, output, **more):
    named = {"input_tokens": input, "output_tokens": output} | more
    return {f"gen_ai.usage.{name}": value for name, value in named.items()}


def reply(usage, **more):
    return {"output.value": {"role": "assistant", "usage": usage} | more}


def flattened(value, path):
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, child in children for key, leaf in flattened(child, f"{path}.{name}").items()}


def as_repr(value):
    if isinstance(value, dict):
        return f"Usage({', '.join(f'{key}={as_repr(each)}' for key, each in value.items())}, other=None)"
    return f"[{', '.join(map(as_repr, value))}]" if isinstance(value, list) else repr(value)


# Each is 10,000 in, of which 3,000 were read from the cache, and 900 out.
OBJECTS = {
    "openai chat": """{"prompt_tokens": 10000, "completion_tokens": 900, "total_tokens": 10900,
        "prompt_tokens_details": {"cached_tokens": 3000}, "completion_tokens_details": {"reasoning_tokens": 400}}""",
    "openai responses": """{"input_tokens": 10000, "input_tokens_details": {"cached_tokens": 3000},
        "output_tokens": 900, "output_tokens_details": {"reasoning_tokens": 400}}""",
    "anthropic": '{"input_tokens": 7000, "cache_read_input_tokens": 3000, "output_tokens": 900}',
    "bedrock": '{"inputTokens": 7000, "outputTokens": 900, "totalTokens": 10900, "cacheReadInputTokens": 3000}',
    "gemini": """{"promptTokenCount": 9000, "toolUsePromptTokenCount": 1000, "cachedContentTokenCount": 3000,
        "candidatesTokenCount": 500, "thoughtsTokenCount": 400,
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 9000}]}""",
    "gemini interactions": """{"total_input_tokens": 10000, "total_cached_tokens": 3000, "total_output_tokens": 500,
        "total_thought_tokens": 400, "total_tokens": 10900}""",
    "xai": """{"prompt_tokens": 10000, "completion_tokens": 500, "total_tokens": 10900,
        "prompt_tokens_details": {"cached_tokens": 3000}, "completion_tokens_details": {"reasoning_tokens": 400}}""",
    "deepseek": """{"prompt_tokens": 10000, "completion_tokens": 900, "prompt_cache_hit_tokens": 3000,
        "prompt_cache_miss_tokens": 7000}""",
    "litellm": '{"prompt_tokens": 10000, "completion_tokens": 900, "cache_read_input_tokens": 3000}',
    "langchain": '{"input_tokens": 10000, "output_tokens": 900, "input_token_details": {"cache_read": 3000}}',
    "langfuse": '{"input": 7000, "input_cached_tokens": 3000, "output": 500, "output_reasoning_tokens": 400}',
    "vercel": """{"inputTokens": {"total": 10000, "noCache": 7000, "cacheRead": 3000},
        "outputTokens": {"total": 900, "text": 500, "reasoning": 400}}""",
    "codex": '{"input_tokens": 10000, "cached_input_tokens": 3000, "output_tokens": 900, "reasoning_output_tokens": 4}',
    "dotnet": '{"InputTokenCount": 10000, "OutputTokenCount": 900, "CachedInputTokenCount": 3000}',
}
PLACES = {
    "attribute": lambda usage: {"acme.token_usage": usage},
    "flattened": lambda usage: flattened(usage, "acme.response.usage"),
    "reply": reply,
    "nested": lambda usage: {"acme.result": {"replies": [{"role": "assistant", "meta": {"usageMetadata": usage}}]}},
    "dict repr": lambda usage: {"output.value": repr({"content": "it's {", "usage_metadata": usage, "x": None})},
    "class repr": lambda usage: {"output.value": f"Reply(content='hi', usage={as_repr(usage)})"},
    "stream": lambda usage: {
        "http.response.body": f'data: {{"choices": [], "usage": null}}\n\ndata: {json.dumps({"usage": usage})}\n\n'
    },
    "cut short": lambda usage: {"output.value": json.dumps({"model": "gpt-4o", "usage": usage, "text": "abc"})[:-4]},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("spelling", OBJECTS)
def test_any_spelling_is_read_in_any_place(spelling, place):
    step = read("gpt-4o", PLACES[place](json.loads(OBJECTS[spelling])))
    assert (step.usage.input, step.usage.cache_read, step.usage.output) == (10_000, 3000, 900)
    assert step.cost.total == pytest.approx((7000 * 2.5 + 3000 * 1.25 + 900 * 10) / 1e6)


PLAIN = {"input_tokens": 1000, "output_tokens": 100}
HOUR = PLAIN | {"cache_creation_input_tokens": 2000, "cache_creation": {"ephemeral_1h_input_tokens": 2000}}
EVENTS = [
    {"type": "message_start", "message": {"role": "assistant", "usage": HOUR | {"output_tokens": 1}}},
    {"type": "message_delta", "usage": {"output_tokens": 100}},
]
ADVISOR = {"type": "advisor_message", "model": "claude-opus-4-7", "input_tokens": 5000, "output_tokens": 400}
COMPACTION = {"type": "compaction", "input_tokens": 9000, "output_tokens": 200}
GEMINI_PLAIN = {"promptTokenCount": 1000, "candidatesTokenCount": 100}
# Each cost is in millionths of a dollar.
BILLS = {
    "one-hour writes": (SONNET, counts(1000, 100) | reply(HOUR), 3000 + 12_000 + 1500),
    "a stream in parts": (SONNET, {"output.value": json.dumps(EVENTS)}, 3000 + 12_000 + 1500),
    "a stream that was summed": (SONNET, counts(2000, 101) | reply(PLAIN), 4500),
    "the cache counted twice": (SONNET, counts(5000, 100) | reply(HOUR), 3000 + 12_000 + 1500),
    "zeros beside a reply": (SONNET, counts(0, 0) | reply(PLAIN), 4500),
    "bedrock's one-hour writes": (
        SONNET,
        reply({"inputTokens": 1000, "outputTokens": 100, "cacheDetails": [{"ttl": "1h", "inputTokens": 2000}]}),
        3000 + 12_000 + 1500,
    ),
    "region": (SONNET, reply(PLAIN | {"inference_geo": "us"}), 4950),
    "no region": (SONNET, reply(PLAIN | {"inference_geo": "not_available"}), 4500),
    "batch": (SONNET, reply(PLAIN | {"service_tier": "batch"}), 2250),
    "fast": ("claude-opus-4-8", counts(1000, 100) | {"anthropic.usage.speed": "fast"}, 15_000),
    "searches": (SONNET, reply(PLAIN | {"server_tool_use": {"web_search_requests": 3}}), 34_500),
    "flattened searches": (SONNET, counts(1000, 100, **{"server_tool_use.web_search_requests": 3}), 34_500),
    "advisor": (SONNET, reply(PLAIN | {"iterations": [PLAIN | {"type": "message"}, ADVISOR]}), 4500 + 35_000),
    "compaction": (SONNET, {"capybara.usage": PLAIN | {"iterations": [COMPACTION]}}, 4500 + 30_000),
    "flattened iterations": (SONNET, flattened(PLAIN | {"iterations": [PLAIN, ADVISOR]}, "gen_ai.usage"), 39_500),
    "a surplus is cache": (SONNET, counts(1000, 100, total_tokens=11_100), 4500 + 3000),
    "a surplus is thinking": (GEMINI, counts(1000, 100, total_tokens=2000), 300 + 2500),
    "thinking without a total": (GEMINI, counts(1000, 100, reasoning_tokens=900), 300 + 2500),
    "grounding": (
        GEMINI,
        reply(GEMINI_PLAIN, candidates=[{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]),
        550 + 35_000,
    ),
    "a generated image": (
        "gemini-2.5-flash-image",
        reply(GEMINI_PLAIN | {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 100}]}),
        300 + 3000,
    ),
    "cached audio": (
        "gpt-realtime",
        reply(
            PLAIN
            | {"input_token_details": {"audio_tokens": 800, "cached_tokens": 500}}
            | {"input_token_details.cached_tokens_details": {"audio_tokens": 400}}
        ),
        100 * 4 + 400 * 32 + 500 * 0.4 + 1600,
    ),
    "hosted tools": (
        "gpt-4o",
        reply(PLAIN, output=[{"type": "web_search_call"}, {"type": "web_search_call"}, {"type": "file_search_call"}]),
        3500 + 22_500,
    ),
    "a search known by its call": (
        SONNET,
        counts(1000, 100) | {"gen_ai.output.messages": json.dumps([calls("web_search", {}, "srvtoolu_1")] * 2)},
        14_500,
    ),
    "listed searches": ("gpt-4o", counts(1000, 100) | {"openai.response.built_in_tools": "web_search"}, 13_500),
    "an app's own search": (
        SONNET,
        counts(1000, 100) | {"gen_ai.output.messages": json.dumps([calls("web_search", {}, "toolu_1")])},
        4500,
    ),
    "the tier asked for": ("gpt-5", counts(1000, 100) | {"llm.invocation_parameters": {"service_tier": "flex"}}, 1125),
    "the tier served": (
        "gpt-5",
        reply(PLAIN, service_tier="default") | {"openai.request.service_tier": "priority"},
        2250,
    ),
    "a doubled tier": ("gpt-5", reply(PLAIN, service_tier="flexflex"), 1125),
    "a gateway's own figure": ("acme", reply(PLAIN | {"cost": 0.5}), 500_000),
    "a library's sum without the tier": ("gpt-5", reply(PLAIN | {"cost": 0.00225}, service_tier="flex"), 1125),
    "a library's sum without the cache": (SONNET, {"gen_ai.usage.raw": HOUR, "gen_ai.usage.cost": 0.0045}, 16_500),
    "a discount": ("gpt-5", reply(PLAIN | {"cost": 0.002}, service_tier="flex"), 2000),
    "usage that the model wrote": ("gpt-4o", counts(100, 10) | {"output.value": {"usage": PLAIN}}, 350),
    "a doubled name": ("gpt-4o-minigpt-4o-minigpt-4o-mini", counts(1000, 100), 210),
    "an unknown response model": ("gpt-4o", counts(1000, 100) | {"gen_ai.response.model": "unknown"}, 3500),
    "a misleading deployment": ("gpt-4o", reply(PLAIN, model="gpt-4o-mini-2024-07-18"), 210),
    "a model in a repr": ("prod", {"output.value": f"Reply(model='gpt-4o', usage={as_repr(PLAIN)})"}, 3500),
    "a tool's model": ("gpt-4o", reply(PLAIN, content=[{"input": {"model": "o3"}}]), 3500),
    "a region in the request's name": (
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        reply(PLAIN, model="claude-sonnet-4-5-20250929"),
        4950,
    ),
    "counts as text": ("gpt-4o", counts("1000", 100.0), 3500),
}


@pytest.mark.parametrize("case", BILLS)
def test_all_that_is_billed_is_priced(case):
    model, attributes, millionths = BILLS[case]
    assert read(model, attributes).cost.total == pytest.approx(millionths / 1e6)


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        (counts(0, 0), ""),
        (counts(-1, 100), "the input count is negative"),
        (counts(1000, "many"), "the output count is not a whole number"),
        (counts(1000, float("nan")), "the output count is not a whole number"),
        (counts(2**63 - 1, 1), "the input count is absurdly large"),
        (counts(2**31, 1) | {"gen_ai.usage.cost": 9e9}, "more than one call can use"),
        (counts(1000, 100, total_tokens=500), "do not add up to the stated 500"),
        (counts(1000, 100, total_tokens=90_000), "do not add up to the stated 90,000"),
        (counts(1000, 100, total_tokens=1100, cache_read_tokens=5000), "do not add up"),
        (counts(1000, 100, input_audio_tokens=5000), "more than the whole input"),
        (counts(1000, 100, **{"details.advisor_input_tokens": 5000}), "an advisor whose model was not recorded"),
        (reply(PLAIN | {"iterations": [PLAIN, ADVISOR | {"model": "acme"}]}), ""),
    ],
)
def test_what_cannot_be_believed_is_unpriced(attributes, problem):
    step = read("gpt-4o", attributes)
    assert step.cost is None
    assert problem in step.usage_problem
    assert bool(problem) == bool(step.usage_problem)


def test_some_instrumentors_leave_the_cache_out_of_the_input():
    attributes = counts(1000, 100, total_tokens=1100, cache_read_tokens=800) | {"gen_ai.provider.name": "aws.bedrock"}
    scopes = ("opentelemetry.instrumentation.bedrock", "other")
    assert [read(SONNET, attributes, scope).usage.input for scope in scopes] == [1800, 1000]


def test_a_doubled_finish_reason_is_mended():
    assert read("gpt-4o", {"gen_ai.response.finish_reason": "max_tokensmax_tokens"}).finish == "length"


def test_the_reply_gives_its_id():
    assert read("gpt-4o", reply(PLAIN, id="chatcmpl-7")).response_id == "chatcmpl-7"


KEYS = st.sampled_from(
    [
        *("input", "output", "total", "prompt_tokens", "output_tokens", "input_tokens", "cache_read_input_tokens"),
        *("thoughts", "iterations", "raw", "cost", "model", "type", "modality", "tokenCount", "input_audio", "speed"),
        *("billed_units", "cache_miss", "citation_tokens"),
    ]
)
LEAVES = st.none() | st.booleans() | st.integers(-5, 10**30) | st.integers(0, 99) | st.floats() | st.text(max_size=4)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(KEYS, VALUES), st.sampled_from(["attribute", "reply", "class repr", "dict repr"]))
def test_no_usage_object_gives_an_error_or_a_cost_of_nothing(usage, place):
    step = read(SONNET, PLACES[place](usage))
    assert step.cost is None or step.cost.total > 0
    assert not step.usage or step.usage.input >= step.usage.cache_read + step.usage.cache_write
