# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "capybara-sdk[otel]",
#     "langchain",
#     "langchain-openai",
#     "langgraph",
#     "opentelemetry-instrumentation-langchain",
# ]
# [tool.uv.sources]
# capybara-sdk = { path = "../sdk/python", editable = true }
# ///
"""A LangGraph agent under OpenLLMetry. Its tool fails, and it invents a price: see docs/getting-started.md."""

import os

import capybara
import scripted_model
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from opentelemetry.instrumentation.langchain import LangchainInstrumentor

INSTRUCTIONS = "You quote prices for a kitchen shop."
# A fix in the prompt:
# INSTRUCTIONS += " If a lookup fails, say so, and never guess."


@tool
@capybara.trace
def lookup_price(sku: str) -> dict:
    """The price of a product."""
    raise TimeoutError("the price service did not answer")


def build_graph():
    model = ChatOpenAI(model="gpt-4o-mini").bind_tools([lookup_price])

    def think(state: MessagesState):
        # A fix in code:
        # if getattr(state["messages"][-1], "status", "") == "error":
        #     return {"messages": [("assistant", "Sorry, the price lookup failed. Please try again later.")]}
        return {"messages": [model.invoke([("system", INSTRUCTIONS), *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    graph.add_node("tools", ToolNode([lookup_price], handle_tool_errors=True))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    return graph.compile()


if __name__ == "__main__":
    # OpenLLMetry's instrumentor, without Traceloop's SDK, reports to nobody else. Nor is LangSmith to be told.
    os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false")
    scripted_model.unless_configured()
    LangchainInstrumentor().instrument(tracer_provider=capybara.init(service_name="shop"))
    question = os.environ.get("CAPYBARA_QUESTION") or "How much is the KETTLE-2?"
    state = build_graph().invoke({"messages": [("user", question)]})
    print(state["messages"][-1].content)
