"""Imports a framework's recording, and compares what capybara reads with what the mock provider served."""

import json
import math
import re

from tests.conformance.scenarios import QUESTION, TOOL_CALLS
from tests.support.process import cli, cli_json


def differences(framework, folder):
    """By scenario, each fact that capybara has wrong: its name, the served value and the value read."""
    runs = framework.recording["runs"]
    lines = [json.dumps(request) for run in runs.values() for request in run["requests"]]
    (folder / "traces.jsonl").write_text("\n".join(lines))
    assert cli("import", "traces.jsonl", cwd=folder).returncode == 0
    listed = cli_json("runs", "--limit", "100", cwd=folder)
    found = {}
    for scenario in framework.scenarios:
        sent = json.dumps([request for request in runs[scenario.name]["requests"] if "resourceSpans" in request])
        own = [run for run in listed if run["trace_id"] in sent and run["model"]]  # an MCP server's calls are runs too
        served, read = _served(framework, scenario), _read(own, scenario, folder)
        if wrong := [(key, value, read.get(key)) for key, value in served.items() if not _same(value, read.get(key))]:
            found[scenario.name] = wrong
    return found


def _served(framework, scenario):
    bill, calls = scenario.bill, framework.recording["runs"][scenario.name]["calls"]
    facts = {"runs": 1, "llm_calls": calls if framework.model_spans else 0}
    if scenario.uses_tools or "web search" in scenario.name:
        facts |= {"question": QUESTION, "final_answer": scenario.answer}
    if scenario.uses_tools:
        facts |= {"tools": TOOL_CALLS, "findings": ["improvised"]}
    if framework.holds(scenario, bill.mark):
        facts |= {"tokens_in": calls * bill.tokens_in, "tokens_out": calls * bill.tokens_out}
        facts |= {"cost_usd": calls * bill.microdollars / 1e6}
    elif scenario.uses_tools and framework.holds(scenario, f"{bill.tokens_out}|{calls * bill.tokens_out}"):
        facts |= {"tokens_out": calls * bill.tokens_out}
    return facts


def _read(runs, scenario, folder):
    if len(runs) != 1:
        return {"runs": len(runs)}
    if not (scenario.uses_tools or "web search" in scenario.name):
        return runs[0] | {"runs": 1}
    shown = cli_json("show", runs[0]["id"], cwd=folder)
    # A result that is an error may rightly be reported too, and a tool's results differ in shape between APIs.
    findings = [each for each in shown["findings"] if each not in ("tool_error", "drift")]
    return shown | {"runs": 1, "tools": dict(_shop_calls(shown["tree"])), "findings": findings}


def _shop_calls(nodes):
    """The name of each call to one of the app's tools, with those of its arguments that it shows."""
    for node in nodes:
        if node["kind"] == "tool" and node["counted"] and (name := re.split("__|-", node["tool"])[-1]) in TOOL_CALLS:
            yield name, {key: value for key, value in TOOL_CALLS[name].items() if value in json.dumps(node["inputs"])}
        yield from _shop_calls(node["children"])


def _same(served, read):
    return served == read or (isinstance(served, float) and isinstance(read, float) and math.isclose(served, read))
