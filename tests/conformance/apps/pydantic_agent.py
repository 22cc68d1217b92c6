from pydantic_ai import Agent, ModelRetry
from shop import INSTRUCTIONS, QUESTION, get_refund_policy

PREFIXES = {"chat": "openai-chat", "responses": "openai-responses", "messages": "anthropic", "gemini": "google"}


def get_order(order_id: str) -> str:
    """Look up an order."""
    raise ModelRetry("order service timed out")


async def ask(job):
    agent = Agent(f"{PREFIXES[job.api]}:{job.model}", instructions=INSTRUCTIONS, tools=[get_order, get_refund_policy])
    if job.stream:
        async with agent.run_stream(QUESTION) as result:
            await result.get_output()
    else:
        await agent.run(QUESTION)
