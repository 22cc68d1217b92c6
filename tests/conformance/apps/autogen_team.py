from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from opentelemetry import trace
from shop import INSTRUCTIONS, QUESTION, TOOLS


async def ask(job):
    abilities = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"), True)
    client = OpenAIChatCompletionClient(model=job.model, model_info=abilities | {"family": "unknown"})
    options = {"system_message": INSTRUCTIONS, "max_tool_iterations": 3, "model_client_stream": job.stream}
    agent = AssistantAgent("refunds", client, tools=TOOLS, **options)
    with trace.get_tracer("shop").start_as_current_span("refund"):
        await RoundRobinGroupChat([agent], max_turns=1).run(task=QUESTION)
