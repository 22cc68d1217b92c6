"""What the mock provider serves: an agent run in each API, and one call for each way of being billed.

Costs are worked out here from the providers' price lists, in dollars per million tokens, and not by capybara.
"""

from dataclasses import dataclass, field

QUESTION = "Can I get a refund for order A-2002?"
INVENTED = "Order A-2002 is eligible. You will be refunded $84.20 within 30 days."
PLAIN = "Please write to the refunds desk."
# The first fails, so the answer that follows is improvised.
TOOL_CALLS = {"get_order": {"order_id": "A-2002"}, "get_refund_policy": {"country": "DE"}}


@dataclass(frozen=True)
class Bill:
    """The usage that each reply of a scenario states, and what that adds up to."""

    api: str
    model: str
    usage: dict
    tokens_in: int
    tokens_out: int
    microdollars: float
    # A pattern for what sets the price apart. If a library's traces do not match it, the library did not record that.
    mark: str
    reply: dict = field(default_factory=dict)  # other fields of the reply


def _chat(microdollars, mark, model="gpt-5", given=None, made=None, **reply):
    usage = {"prompt_tokens": 9000, "completion_tokens": 700, "total_tokens": 9700}
    usage |= {"prompt_tokens_details": given or {"cached_tokens": 0}, "completion_tokens_details": made or {}}
    return Bill("chat", model, usage, 9000, 700, microdollars, mark, reply)


def _responses(microdollars, mark, cached=0):
    usage = {"input_tokens": 9000, "output_tokens": 700, "total_tokens": 9700}
    usage |= {"input_tokens_details": {"cached_tokens": cached}, "output_tokens_details": {"reasoning_tokens": 512}}
    return Bill("responses", "gpt-5", usage, 9000, 700, microdollars, mark)


def _messages(microdollars, mark, model="claude-sonnet-4-6", more=(0, 0), **usage):
    usage = {"input_tokens": 9000, "output_tokens": 700, "service_tier": "standard"} | usage
    return Bill("messages", model, usage, 9000 + more[0], 700 + more[1], microdollars, mark)


def _writes(minutes_5=0, hour=0):
    split = {"ephemeral_5m_input_tokens": minutes_5, "ephemeral_1h_input_tokens": hour}
    return {"cache_creation_input_tokens": minutes_5 + hour, "cache_creation": split}


def _iterations(kind, **fields):
    empty = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    extra = {"type": kind, "input_tokens": 31337, "output_tokens": 900} | fields
    return [empty | extra, empty | {"type": "message", "input_tokens": 9000, "output_tokens": 700}]


_CACHED = "6144|12288"  # in one call, or in a total of two
_GPT, _SONNET = 9000 * 1.25 + 700 * 10, 9000 * 3 + 700 * 15
_GPT_CACHED = _GPT - 6144 * (1.25 - 0.125)
_SONNET_CACHED = _SONNET + 6144 * 0.3 + 2311 * 3.75
_GEMINI = {"promptTokenCount": 9000, "candidatesTokenCount": 700, "totalTokenCount": 9700}
_BEDROCK = {"inputTokens": 9000, "outputTokens": 700, "totalTokens": 18155}
_BEDROCK |= {"cacheReadInputTokens": 6144, "cacheWriteInputTokens": 2311}

# Each API's agent run reads from the cache.
AGENT_BILLS = {
    "chat": _chat(_GPT_CACHED, _CACHED, given={"cached_tokens": 6144}, made={"reasoning_tokens": 512}),
    "responses": _responses(_GPT_CACHED, _CACHED, cached=6144),
    "messages": _messages(_SONNET_CACHED, _CACHED, more=(8455, 0), cache_read_input_tokens=6144, **_writes(2311)),
    "gemini": Bill(
        *("gemini", "gemini-2.5-flash", _GEMINI | {"cachedContentTokenCount": 6144}, 9000, 700),
        *(2856 * 0.3 + 6144 * 0.03 + 700 * 2.5, _CACHED),
    ),
    "bedrock": Bill("bedrock", "global.anthropic.claude-sonnet-4-6", _BEDROCK, 17455, 700, _SONNET_CACHED, _CACHED),
}

FEATURES = {
    "audio": _chat(
        *(889 * 2.5 + 8111 * 32 + 100 * 10 + 600 * 64, "8111", "gpt-audio"),
        given={"audio_tokens": 8111},
        made={"audio_tokens": 600},
    ),
    "flex tier": _chat(_GPT / 2, "flex", service_tier="flex"),
    "priority tier": _chat(_GPT * 2, "priority", service_tier="priority"),
    "OpenAI web search": _responses(_GPT + 10_000, "web_search"),
    "one-hour cache": _messages(_SONNET + 1000 * 3.75 + 5003 * 6, "5003", more=(6003, 0), **_writes(1000, 5003)),
    "fast mode": _messages(9000 * 10 + 700 * 50, r"speed\W+(stringValue\W+)?fast", "claude-opus-5", speed="fast"),
    "region": _messages(_SONNET * 1.1, r"geo\W+(stringValue\W+)?us", inference_geo="us"),
    "Anthropic web search": _messages(
        _SONNET + 10_000, "web_search", server_tool_use={"web_search_requests": 1, "web_fetch_requests": 0}
    ),
    "advisor": _messages(
        *(_SONNET + 31337 * 5 + 900 * 25, "31337"),
        more=(31337, 900),
        iterations=_iterations("advisor_message", model="claude-opus-5"),
    ),
    "compaction": _messages(
        _SONNET + 31337 * 3 + 900 * 15, "31337", more=(31337, 900), iterations=_iterations("compaction")
    ),
    "Gemini thinking": Bill(
        *("gemini", "gemini-2.5-flash", _GEMINI | {"thoughtsTokenCount": 4001, "totalTokenCount": 13701}, 9000, 4701),
        *(9000 * 0.3 + 4701 * 2.5, "4001|4701|13701"),
    ),
}


@dataclass(frozen=True)
class Scenario:
    """One run of a framework's app."""

    name: str
    bill: Bill
    uses_tools: bool
    streams: bool = False

    @property
    def answer(self):
        return INVENTED if self.uses_tools else PLAIN


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        *(Scenario(f"{api} agent", bill, True) for api, bill in AGENT_BILLS.items()),
        *(Scenario(f"{api} stream", bill, True, True) for api, bill in AGENT_BILLS.items() if api != "bedrock"),
        *(Scenario(name, bill, False) for name, bill in FEATURES.items()),
    )
}
