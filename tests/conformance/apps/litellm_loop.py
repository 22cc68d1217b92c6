import json
import time

import litellm
from opentelemetry import trace
from shop import INSTRUCTIONS, QUESTION, SCHEMAS, run_tool


def ask(job):
    model = f"{'openai' if job.api == 'chat' else 'anthropic'}/{job.model}"
    history = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {"name": name, "parameters": each}} for name, each in SCHEMAS.items()]
    with trace.get_tracer("shop").start_as_current_span("refund"):
        while True:
            reply = litellm.completion(model, list(history), tools=tools).choices[0]
            time.sleep(0.3)  # its spans are written by another thread
            if reply.finish_reason != "tool_calls":
                return
            history.append(reply.message.model_dump())
            for call in reply.message.tool_calls:
                result = run_tool(call.function.name, json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})
