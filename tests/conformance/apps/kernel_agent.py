from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelPlugin, kernel_function
from shop import INSTRUCTIONS, QUESTION, TOOLS


async def ask(job):
    plugin = KernelPlugin(name="shop", functions=list(map(kernel_function, TOOLS)))
    service = OpenAIChatCompletion(ai_model_id=job.model)
    agent = ChatCompletionAgent(service=service, name="refunds", instructions=INSTRUCTIONS, plugins=[plugin])
    async for _ in (agent.invoke_stream if job.stream else agent.invoke)(messages=QUESTION):
        pass
