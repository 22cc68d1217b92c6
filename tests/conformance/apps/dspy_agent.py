import dspy
from shop import INSTRUCTIONS, PROVIDER, QUESTION, TOOLS


def ask(job):
    with dspy.context(lm=dspy.LM(f"openai/{job.model}", api_base=f"{PROVIDER}/v1", cache=False)):
        dspy.ReAct(dspy.Signature("question -> answer", INSTRUCTIONS), tools=TOOLS)(question=QUESTION)
