"""What every Python app shares: the agent's instructions and tools. Each app defines `ask(job)`."""

import json
import os

from opentelemetry import _logs, trace

PROVIDER, QUESTION = os.environ["PROVIDER"], os.environ["QUESTION"]
INSTRUCTIONS = "You are the refunds assistant of Acme."


def get_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: The order's id.
    """
    raise TimeoutError("order service timed out")


def get_refund_policy(country: str) -> str:
    """Give the refund policy of a country.

    Args:
        country: The country's code.
    """
    return json.dumps({"country": country, "window_days": 30})


TOOLS = [get_order, get_refund_policy]
SCHEMAS = {
    name: {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]}
    for name, field in (("get_order", "order_id"), ("get_refund_policy", "country"))
}


def run_tool(name, arguments):
    """Call a tool as a hand-written loop does, which tells the model of a failure."""
    try:
        return {tool.__name__: tool for tool in TOOLS}[name](**arguments)
    except TimeoutError as error:
        return f"Error: {error}"


def flush():
    trace.get_tracer_provider().force_flush()
    if hasattr(logs := _logs.get_logger_provider(), "force_flush"):
        logs.force_flush()
