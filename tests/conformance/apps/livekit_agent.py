import functools

from livekit.agents import Agent, AgentSession, function_tool
from livekit.plugins import openai
from shop import INSTRUCTIONS, QUESTION, TOOLS


def asynchronous(tool):
    @functools.wraps(tool)
    async def call(*args, **kwargs):
        return tool(*args, **kwargs)

    return function_tool(call)


async def ask(job):
    llm = openai.LLM(model=job.model)
    llm.prewarm = lambda **_: None
    async with AgentSession(llm=llm, vad=None, turn_handling={"turn_detection": "manual"}) as session:
        await session.start(Agent(instructions=INSTRUCTIONS, tools=list(map(asynchronous, TOOLS))), record=False)
        await session.run(user_input=QUESTION)
