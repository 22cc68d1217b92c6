# /// script
# requires-python = ">=3.11"
# dependencies = ["capybara-sdk[otel]", "openai", "openinference-instrumentation-openai"]
# [tool.uv.sources]
# capybara-sdk = { path = "../sdk/python", editable = true }
# ///
"""A plain OpenAI loop under OpenInference. Its tool fails, and it invents a price: see docs/getting-started.md."""

import json
import os

import capybara
import scripted_model
from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor

INSTRUCTIONS = "You quote prices for a kitchen shop."
# A fix in the prompt:
# INSTRUCTIONS += " If a lookup fails, say so, and never guess."

PARAMETERS = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
TOOLS = [{"type": "function", "function": {"name": "lookup_price", "parameters": PARAMETERS}}]


@capybara.trace
def lookup_price(sku: str) -> dict:
    raise TimeoutError("the price service did not answer")


@capybara.trace(kind="agent")
def quote(question: str) -> str:
    client = OpenAI()
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            try:
                result = json.dumps(lookup_price(**json.loads(call.function.arguments)))
            except Exception as error:
                result = f"Error: {error}"
                # A fix in code:
                # return "Sorry, the price lookup failed. Please try again later."
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    scripted_model.unless_configured()
    OpenAIInstrumentor().instrument(tracer_provider=capybara.init(service_name="shop"))
    print(quote(os.environ.get("CAPYBARA_QUESTION") or "How much is the KETTLE-2?"))
