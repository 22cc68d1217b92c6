from agents import Agent, Runner, function_tool, set_default_openai_api
from shop import INSTRUCTIONS, QUESTION, TOOLS


async def ask(job):
    set_default_openai_api("chat_completions" if job.api == "chat" else "responses")
    agent = Agent(name="refunds", instructions=INSTRUCTIONS, model=job.model, tools=list(map(function_tool, TOOLS)))
    if job.stream:
        async for _ in Runner.run_streamed(agent, QUESTION).stream_events():
            pass
    else:
        await Runner.run(agent, QUESTION)
