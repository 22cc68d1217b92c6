from shop import QUESTION, TOOLS
from smolagents import OpenAIServerModel, ToolCallingAgent, tool


def ask(job):
    model = OpenAIServerModel(job.model)
    ToolCallingAgent(list(map(tool, TOOLS)), model, stream_outputs=job.stream, verbosity_level=-1).run(QUESTION)
