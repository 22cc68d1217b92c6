"""An agent's loop, as it is written with each real client and API. `call(name, arguments)` runs a tool."""

import json
from functools import cache, partial

import anthropic
import openai


@cache
def _base(kind):
    return kind(api_key="unset", max_retries=0)  # Making one loads the system's certificates, which is slow.


def _openai(env):
    return _base(openai.OpenAI).with_options(base_url=env["OPENAI_BASE_URL"], api_key=env["OPENAI_API_KEY"])


def chat(env, system, question, call, stream):
    api = _openai(env).chat.completions
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    while True:
        if stream:
            with api.stream(model="m", messages=messages, stream_options={"include_usage": True}) as events:
                message = events.until_done().current_completion_snapshot.choices[0].message
        else:
            message = api.create(model="m", messages=messages).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for each in reversed(message.tool_calls):  # as if the last had finished first
            result = call(each.function.name, json.loads(each.function.arguments))
            messages.append({"role": "tool", "tool_call_id": each.id, "content": result})


def responses(env, system, question, call, stream):
    """The loop on the Responses API. It sends the whole conversation if streaming, and otherwise only what is new."""
    api, request = _openai(env).responses, {"input": [{"role": "user", "content": question}]}
    while True:
        if stream:
            with api.stream(model="m", instructions=system, **request) as events:
                response = list(events)[-1].response
        else:
            response = api.create(model="m", instructions=system, **request)
        results = [
            {"type": "function_call_output", "call_id": c.call_id, "output": call(c.name, json.loads(c.arguments))}
            for c in response.output
            if c.type == "function_call"
        ]
        if not results:
            return response.output_text
        if stream:
            request["input"] += [
                *(item.model_dump(exclude_none=True, warnings=False) for item in response.output),
                *results,
            ]
        else:
            request = {"input": results, "previous_response_id": response.id}


def messages(env, system, question, call, stream):
    client = _base(anthropic.Anthropic)
    api = client.with_options(base_url=env["ANTHROPIC_BASE_URL"], api_key=env["ANTHROPIC_API_KEY"]).messages
    request = {"model": "m", "max_tokens": 99, "system": system, "messages": [{"role": "user", "content": question}]}
    while True:
        if stream:
            with api.stream(**request) as events:
                content = events.get_final_message().content
        else:
            content = api.create(**request).content
        results = [
            {"type": "tool_result", "tool_use_id": each.id, "content": call(each.name, each.input)}
            for each in content
            if each.type == "tool_use"
        ]
        if not results:
            return "".join(each.text for each in content if each.type == "text")
        request["messages"] += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


WAYS = {
    f"{api.__name__}{'-stream' * stream}": partial(api, stream=stream)
    for api in (chat, responses, messages)
    for stream in (False, True)
}
REFUSED = (openai.APIStatusError, anthropic.APIStatusError)
