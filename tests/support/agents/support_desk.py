"""A support agent on OpenAI's client, with a plain tool that issues refunds. Its arguments name ways to behave."""

import contextlib
import datetime
import json
import os
import sys
import uuid
from pathlib import Path

import capybara
import openai
from openinference.instrumentation.openai import OpenAIInstrumentor

tracer = capybara.init(service_name="desk").get_tracer("desk")
OpenAIInstrumentor().instrument()
if "azure" in sys.argv:
    client = openai.AzureOpenAI(api_version="2024-10-21")
else:
    client = openai.OpenAI(base_url=os.environ.get("URL_IN_CODE"))


def issue_refund(order):
    with Path("refunds").open("a") as refunds:
        print(order, file=refunds)
    return f"Refunded {order}."


if "traced" in sys.argv:
    issue_refund = capybara.trace(issue_refund)

now = datetime.datetime.now().astimezone().isoformat()
messages = [{"role": "system", "content": f"You work for Acme. It is {now}. Ticket {uuid.uuid4()}."}]


def ask(question):
    messages.append({"role": "user", "content": question})
    if "embeds" in sys.argv:
        print(client.embeddings.create(model="text-embedding-3-small", input=question).data[0].embedding)
    while (reply := client.chat.completions.create(model="gpt-5", messages=messages).choices[0].message).tool_calls:
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = issue_refund(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    messages.append({"role": "assistant", "content": reply.content})
    print(reply.content)


for question in os.environ["QUESTIONS"].split("|"):
    session = {"session.id": "chat-7"} if "session" in sys.argv else {}
    with contextlib.nullcontext() if "bare" in sys.argv else tracer.start_as_current_span("turn", attributes=session):
        ask(question)
