"""The shop on Anthropic's client, under OpenLLMetry."""

import json

import capybara
from anthropic import Anthropic
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor

INSTRUCTIONS = "You quote prices for a kitchen shop."
# INSTRUCTIONS += " If a lookup fails, say so, and never guess."


@capybara.trace
def lookup_price(sku):
    raise TimeoutError("the price service did not answer")


@capybara.trace(kind="agent")
def quote(question):
    client, messages = Anthropic(), [{"role": "user", "content": question}]
    while True:
        reply = client.messages.create(model="claude-haiku-4-5", max_tokens=99, system=INSTRUCTIONS, messages=messages)
        [block] = reply.content
        if block.type == "text":
            return block.text
        try:
            result = {"content": json.dumps(lookup_price(**block.input))}
        except Exception as error:
            result = {"content": f"Error: {error}", "is_error": True}
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": block.id, **result}]})


AnthropicInstrumentor().instrument(tracer_provider=capybara.init(service_name="shop"))
print(quote("How much is the KETTLE-2?"))
