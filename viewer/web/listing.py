"""Runs as the page lists them."""

from typing import Any

from capybara_collector.report import units
from capybara_collector.store.reader import RunRow

Document = dict[str, Any]


def run_row(run: RunRow) -> Document:
    plain = "id label status source service version session model spans llm_calls tool_calls cost_usd findings"
    return {
        **{field: getattr(run, field) for field in plain.split()},
        "trace_id": run.trace,
        "start": units.iso_time(run.start_ns),
        "took": units.duration(run.end_ns - run.start_ns),
        "tokens": units.amount(run.tokens_in + run.tokens_out),
        "cost": units.cost(run),
    }
