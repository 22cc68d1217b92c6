from any_agent import AgentConfig, AnyAgent
from shop import INSTRUCTIONS, QUESTION, TOOLS


async def ask(job):
    config = AgentConfig(model_id=f"openai:{job.model}", instructions=INSTRUCTIONS, tools=TOOLS, callbacks=[])
    await (await AnyAgent.create_async("tinyagent", config)).run_async(QUESTION)
