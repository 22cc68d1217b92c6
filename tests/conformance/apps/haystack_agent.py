from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator, OpenAIResponsesChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import create_tool_from_function
from shop import INSTRUCTIONS, QUESTION, TOOLS


def ask(job):
    generator = (OpenAIChatGenerator if job.api == "chat" else OpenAIResponsesChatGenerator)(model=job.model)
    tools = list(map(create_tool_from_function, TOOLS))
    agent = Agent(chat_generator=generator, tools=tools, system_prompt=INSTRUCTIONS)
    callback = (lambda chunk: None) if job.stream else None
    agent.run(messages=[ChatMessage.from_user(QUESTION)], streaming_callback=callback)
