"""Builds the data for a run's cost and context charts."""

from collections.abc import Mapping

from capybara_collector.analysis.run import Run
from capybara_collector.debugger.context import SECTIONS, Window, windows
from capybara_collector.report import costs, units
from capybara_collector.report.json_documents import Document
from capybara_collector.store.queries.stored_run import StoredRun


def cost_chart(run: Run, position: Mapping[str, int]) -> Document:
    bars = [
        {
            "node": position[charge.step.span],
            "turn": charge.turn,
            "label": charge.step.model or charge.step.name,
            "parts": [charge.share * part for part in charge.parts],
            "value": "unpriced" if charge.usd is None else units.dollars(charge.usd),
            "aside": units.share(charge.share) if charge.usd is not None or not run.totals.priced_usd else "",
        }
        for charge in costs.ranked(run)
    ]
    return {"legend": costs.PARTS, "bars": bars, "priced": bool(run.totals.priced_usd)}


def context_chart(stored: StoredRun, position: Mapping[str, int]) -> Document:
    found = windows(stored)
    several = any(window.conversation > 1 for window in found)
    bars = [
        {
            "node": position[window.step.span],
            "turn": turn,
            "label": (f"#{window.conversation} " if several else "") + (window.step.model or window.step.name),
            "parts": [window.sections[name] for name in SECTIONS],
            "value": ("~" if window.estimated else "") + units.amount(window.tokens),
            "warning": _drop(window),
        }
        for turn, window in enumerate(found, 1)
    ]
    return {"legend": SECTIONS, "bars": bars}


def _drop(window: Window) -> str:
    lost = {"token": window.dropped_tokens, "message": window.dropped_messages}
    said = " and ".join(units.plural(count, noun) for noun, count in lost.items() if count)
    return said and f"dropped {said}"
