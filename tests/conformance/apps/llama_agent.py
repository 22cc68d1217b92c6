from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from shop import INSTRUCTIONS, PROVIDER, QUESTION, TOOLS


async def ask(job):
    options = {"stream_options": {"include_usage": True}} if job.stream else {}
    llm = OpenAI(job.model, api_base=f"{PROVIDER}/v1", additional_kwargs=options)
    await FunctionAgent(tools=TOOLS, llm=llm, system_prompt=INSTRUCTIONS, streaming=job.stream).run(QUESTION)
