from crewai import Agent, Crew, Task
from crewai.tools import tool
from shop import INSTRUCTIONS, QUESTION, TOOLS


def ask(job):
    agent = Agent(role="refunds", goal="Help", backstory=INSTRUCTIONS, llm=job.model, tools=list(map(tool, TOOLS)))
    Crew(agents=[agent], tasks=[Task(description=QUESTION, expected_output="A reply", agent=agent)]).kickoff()
