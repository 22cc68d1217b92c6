"""Words the messages about regressions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from capybara_collector.exporters.webhook.messages import (
    LISTED,
    Document,
    Message,
    command,
    line,
    page_url,
    place,
    utc_time,
)
from capybara_collector.exporters.webhook.settings import WebhookSettings
from capybara_collector.pipeline.storage.location import Location

if TYPE_CHECKING:
    from capybara_collector.analysis.regressions import Regression

_HEADINGS = {"firing": "Regression", "resolved": "Regression over", "expired": "Regression now taken as normal"}
_MOST_CHANGES = 20
# A trace's text goes into a command only if no shell or chat service could read anything into it.
_is_plain = re.compile(r"(\w[\w.+-]{0,79})?", re.ASCII).fullmatch


class RegressionAlert(NamedTuple):
    """A regression that has begun or ended."""

    regression: Regression
    example: str  # the trace id of a run that shows it, if it has begun
    store: Location


def regression_message(news: Sequence[RegressionAlert], settings: WebhookSettings) -> Message:
    """The message for one regression, or for a list of several."""
    listed, web = news[: LISTED[settings.format]], settings.web_url
    fields = {"regressions": [_document(each, web) for each in listed]}
    if len(news) > 1:
        lines = [f"{len(news):,} regressions began or ended, too many for a message each:"]
        lines += [_title(each.regression) for each in listed]
        lines += [f"and {len(news) - len(listed):,} more"] * (len(news) > len(listed))
        return Message(lines, [command(news[0].store, "stats", "--by", "service,version")], {"Overview": web}, fields)
    found, example, store = news[0]
    commands = [command(store, *words)] if (words := _comparison(found)) else []
    commands += [command(store, "show", example)] if example else []
    links = {
        "Compare" if found.version else "Runs": _url(found, web),
        "Example": example and page_url(web, run=example),
    }
    return Message([_title(found), *_figures(found)], commands, links, fields)


def _title(found: Regression) -> str:
    if found.version:
        what = f"version {line(found.version)}, after {line(found.previous_version) or 'runs with no version'}"
    else:
        what = f"the runs since {utc_time(found.since)}"
    return f"{_HEADINGS[found.status]}{place(found.service, found.environment)}: {what}"


def _figures(found: Regression) -> list[str]:
    from capybara_collector.report.stats_text import figure  # which imports NumPy

    lines = [
        f"{line(each.name)}: {figure(each.name, each.after)}, was {figure(each.name, each.before)}"
        for each in found.changes[:_MOST_CHANGES]
    ]
    basis = {
        "firing": f"In {found.runs:,} runs, against {found.baseline_runs:,} before.",
        "resolved": f"The last {found.runs:,} runs are about as they were before it.",
        "expired": f"It was found at {utc_time(found.found_at)}, and has not been seen to end.",
    }
    return [*lines, basis[found.status]]


def _comparison(found: Regression) -> list[str]:
    if not all(map(_is_plain, (found.service, found.environment, found.version, found.previous_version))):
        return []
    filters = {"--service": found.service, "--environment": found.environment}
    within = [word for pair in filters.items() if pair[1] for word in pair]
    if found.version:
        return ["compare", f"version={found.previous_version}", f"version={found.version}", *within]
    return ["stats", "--by", "hour", "--since", "24h", *within]


def _url(found: Regression, web: str | None) -> str | None:
    within = {"service": found.service, "environment": found.environment}
    if found.version:
        return page_url(
            web, page="compare", a=f"version={found.previous_version}", b=f"version={found.version}", **within
        )
    return page_url(web, page="runs", **within)


def _document(news: RegressionAlert, web: str | None) -> Document:
    found = news.regression
    names = ("status", "service", "environment", "version", "previous_version", "runs", "baseline_runs")
    return {
        **{name: getattr(found, name) for name in names},
        "since": utc_time(found.since),
        "until": utc_time(found.until) if found.until else None,
        "metrics": [{"name": each.name, "a": each.before, "b": each.after} for each in found.changes],
        "trace_id": news.example or None,
        "url": _url(found, web),
    }
