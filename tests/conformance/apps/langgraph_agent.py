from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_openai import ChatOpenAI
from opentelemetry import trace
from shop import INSTRUCTIONS, QUESTION, TOOLS


def ask(job):
    model = f"anthropic:{job.model}"
    if job.api != "messages":
        model = ChatOpenAI(model=job.model, use_responses_api=job.api == "responses", stream_usage=True)
    agent = create_agent(model, TOOLS, system_prompt=INSTRUCTIONS, middleware=[ToolRetryMiddleware(max_retries=0)])
    state, options = {"messages": [{"role": "user", "content": QUESTION}]}, globals().get("config")
    if job.stream:
        list(agent.stream(state, options, stream_mode="messages"))
    else:
        agent.invoke(state, options)


def flush():
    wait_for_all_tracers()
    trace.get_tracer_provider().force_flush()
