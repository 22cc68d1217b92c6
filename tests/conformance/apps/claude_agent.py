import claude_agent_sdk as sdk
from shop import INSTRUCTIONS, QUESTION, SCHEMAS, run_tool


def shop_tool(name):
    @sdk.tool(name, name, SCHEMAS[name])
    async def call(arguments):
        result = run_tool(name, arguments)
        return {"content": [{"type": "text", "text": result}], "is_error": result.startswith("Error")}

    return call


async def ask(job):
    options = sdk.ClaudeAgentOptions(
        model=job.model,
        system_prompt=INSTRUCTIONS,
        tools=[],
        mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=list(map(shop_tool, SCHEMAS)))},
        allowed_tools=[f"mcp__shop__{name}" for name in SCHEMAS],
    )
    async with sdk.ClaudeSDKClient(options) as client:
        await client.query(QUESTION)
        async for _ in client.receive_response():
            pass
