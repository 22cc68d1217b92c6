from google.adk.agents import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner
from shop import INSTRUCTIONS, QUESTION, TOOLS


def report(tool, args, tool_context, error):
    return {"error": str(error)}


async def ask(job):
    agent = Agent(name="refunds", model=job.model, instruction=INSTRUCTIONS, tools=TOOLS, on_tool_error_callback=report)
    config = RunConfig(streaming_mode=StreamingMode.SSE if job.stream else StreamingMode.NONE)
    await InMemoryRunner(agent).run_debug(QUESTION, run_config=config, quiet=True)
