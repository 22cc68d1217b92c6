"""Says what a run's trace lacks for it to be judged and priced, and what to install or set."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from capybara_collector.analysis.answers import answer_in
from capybara_collector.analysis.run import Run

GapType = Literal["no_model_calls", "no_messages", "no_answer", "no_prompts", "no_tool_results", "no_usage"]


class Gap(NamedTuple):
    """One thing that a run's trace lacks."""

    type: GapType
    summary: str
    advice: str


_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_INSTRUMENT = "Install the instrumentation for your model client, such as openinference-instrumentation-openai."
_DEFAULT_ADVICE: dict[GapType, str] = {
    "no_model_calls": f"{_INSTRUMENT} If its spans are here but unrecognised, map their attributes.",
    "no_messages": f"Turn on your library's recording of content, often with {_CAPTURE}=true, or use `capybara exec`.",
    "no_answer": 'Record what the agent returns: in capybara\'s SDK, trace its outermost function with kind="agent".',
    "no_prompts": "Turn on your library's recording of inputs.",
    "no_tool_results": "Turn on your library's recording of inputs and outputs, or trace tools with capybara's SDK.",
    "no_usage": "For OpenAI streams, pass stream_options={'include_usage': True}. Otherwise map their attributes.",
}
_HAYSTACK = "Set HAYSTACK_CONTENT_TRACING_ENABLED=true before importing haystack."
_CODEX = "Codex's spans hold no content. Import its session logs, or run `capybara watch`."
# By a word in the name of the instrumentation scope. The first that matches is used.
_ADVICE: dict[GapType, dict[str, str]] = {
    "no_model_calls": {
        "claude_agent_sdk": "Its spans cover only the agent and its tools. For each call, run `capybara watch`.",
        "autogen": f"AutoGen does not trace model calls. {_INSTRUMENT}",
        "crewai": f"CrewAI's instrumentation does not trace model calls. {_INSTRUMENT}",
    },
    "no_messages": {
        "haystack": _HAYSTACK,
        "codex": _CODEX,
        "claude_code": "Set OTEL_LOG_USER_PROMPTS, OTEL_LOG_TOOL_DETAILS and OTEL_LOG_TOOL_CONTENT to 1.",
        "com.anthropic.sdk": "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content.",
        "openinference": "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the like.",
        "pydantic-ai": "Pass include_content=True to InstrumentationSettings.",
        "agent_framework": "Set ENABLE_SENSITIVE_DATA=true.",
        "semantic_kernel": "Set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true.",
        **dict.fromkeys(
            ("openai_v2", "util.genai", "instrumentation.genai", "gcp.vertex.agent"),
            f"Set {_CAPTURE}=span_only and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental.",
        ),
    },
    "no_usage": {"haystack": f"Token counts are part of the content. {_HAYSTACK}"},
}


def gaps_of(run: Run) -> list[Gap]:
    """What the run's trace lacks. Where there is a gap, having no findings does not mean that the run went well.

    This reads only steps, so content that capybara itself dropped is no gap.
    """
    missing = list(_missing(run))
    scopes = " ".join({step.scope for step in run.tree.steps}).lower() if missing else ""
    return [Gap(type, summary, _advice(type, scopes)) for type, summary in missing]


def _missing(run: Run) -> Iterator[tuple[GapType, str]]:
    if not run.llm_calls:
        yield "no_model_calls", "no model calls"
    turn, root = run.last_turn, run.tree.root
    # An output that is data, and that no model call gave, is shown as the answer but read by no detector.
    is_read = run.answering_turn and answer_in(run.answering_turn.step.outputs)
    if not is_read and not (turn and turn.step.failed):
        if turn and not turn.step.outputs:
            yield "no_messages", "no answer, because the model's replies are not recorded"
        elif not (root and root.failed):
            summary = "no answer in words" if run.answer_span else "no answer"
            yield "no_answer", summary if run.has_root else f"{summary}, and no root span"
    if turn and turn.step.outputs and not (run.question_span or any(call.step.inputs for call in run.llm_calls)):
        yield "no_prompts", "model calls whose prompts are not recorded"
    # A call that no model read may have had no result, and a provider keeps some of its own tools' results.
    read = [call for call in run.tool_calls if call.read_by and not (call.failed or call.ran_at_provider)]
    if read and not any(call.result for call in run.tool_calls):
        yield "no_tool_results", "tool calls whose results are not recorded"
    if any(not (call.step.usage or call.step.cost) for call in run.billed):
        yield "no_usage", "model calls with no token counts"


def _advice(type: GapType, scopes: str) -> str:
    by_library = _ADVICE.get("no_messages" if type in ("no_prompts", "no_tool_results") else type, {})
    return next((advice for word, advice in by_library.items() if word in scopes), _DEFAULT_ADVICE[type])
