from shop import INSTRUCTIONS, QUESTION, TOOLS
from strands import Agent, tool
from strands.models import BedrockModel
from strands.models.openai import OpenAIModel


def ask(job):
    model = OpenAIModel(model_id=job.model) if job.api == "chat" else BedrockModel(model_id=job.model, streaming=False)
    Agent(model, tools=list(map(tool, TOOLS)), system_prompt=INSTRUCTIONS, callback_handler=None)(QUESTION)
