"""A hand-written tool loop on each provider's own SDK, inside a plain span."""

import json

from opentelemetry import trace
from shop import INSTRUCTIONS, QUESTION, SCHEMAS, run_tool


def ask(job):
    with trace.get_tracer("shop").start_as_current_span("refund"):
        {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini, "bedrock": bedrock}[job.api](job)


def chat(job):
    from openai import OpenAI

    history = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {"name": name, "parameters": each}} for name, each in SCHEMAS.items()]
    options = {"stream": True, "stream_options": {"include_usage": True}} if job.stream else {}
    while True:
        reply = OpenAI().chat.completions.create(model=job.model, messages=history, tools=tools, **options)
        parts = [each.delta for chunk in reply for each in chunk.choices] if job.stream else [reply.choices[0].message]
        calls = [call for part in parts for call in part.tool_calls or ()]
        if not calls:
            return
        history.append({"role": "assistant", "tool_calls": [call.model_dump(exclude={"index"}) for call in calls]})
        for call in calls:
            result = run_tool(call.function.name, json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(job):
    from openai import OpenAI

    history = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
    options = {"model": job.model, "instructions": INSTRUCTIONS, "tools": tools, "stream": job.stream}
    while True:
        reply = OpenAI().responses.create(input=history, **options)
        output = (list(reply)[-1].response if job.stream else reply).output
        if not (calls := [item for item in output if item.type == "function_call"]):
            return
        history += [call.model_dump(exclude_none=True) for call in calls]
        for call in calls:
            result = run_tool(call.name, json.loads(call.arguments))
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


def messages(job):
    from anthropic import Anthropic

    history = [{"role": "user", "content": QUESTION}]
    tools = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    options = {"model": job.model, "system": INSTRUCTIONS, "tools": tools, "max_tokens": 1000}
    while True:
        if job.stream:
            with Anthropic().messages.stream(messages=history, **options) as stream:
                list(stream)
                reply = stream.get_final_message()
        else:
            reply = Anthropic().messages.create(messages=history, **options)
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": run_tool(c.name, c.input)} for c in calls]
        history.append({"role": "assistant", "content": [call.model_dump(exclude_none=True) for call in calls]})
        history.append({"role": "user", "content": results})


def gemini(job):
    from google.genai import Client, types

    client, history = Client(), [types.Content(role="user", parts=[types.Part(text=QUESTION)])]
    tools = [{"function_declarations": [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]}]
    options = {"model": job.model, "config": types.GenerateContentConfig(system_instruction=INSTRUCTIONS, tools=tools)}
    while True:
        if job.stream:
            [reply] = client.models.generate_content_stream(contents=history, **options)
        else:
            reply = client.models.generate_content(contents=history, **options)
        if not reply.function_calls:
            return
        parts = []
        for call in reply.function_calls:
            result = run_tool(call.name, call.args)
            response = {"error" if result.startswith("Error") else "output": result}
            parts.append(types.Part.from_function_response(name=call.name, response=response))
        history += [reply.candidates[0].content, types.Content(role="user", parts=parts)]


def bedrock(job):
    import boto3

    client, history = boto3.client("bedrock-runtime"), [{"role": "user", "content": [{"text": QUESTION}]}]
    tools = [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}} for name, schema in SCHEMAS.items()]
    options = {"modelId": job.model, "system": [{"text": INSTRUCTIONS}], "toolConfig": {"tools": tools}}
    while True:
        message = client.converse(messages=history, **options)["output"]["message"]
        if not (calls := [block["toolUse"] for block in message["content"] if "toolUse" in block]):
            return
        results = [{"toolUseId": c["toolUseId"], "content": [{"text": run_tool(c["name"], c["input"])}]} for c in calls]
        history += [message, {"role": "user", "content": [{"toolResult": result} for result in results]}]
