"""Words the messages about new problems."""

from collections.abc import Sequence
from typing import NamedTuple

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
from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.queries.problems import Occurrence

_SUMMARY = 400  # Slack refuses a block of over 3,000 characters, and escaping may make five of one


class Alert(NamedTuple):
    """One problem to report, with the finding that shows it."""

    finding: Finding
    repeated: bool
    first: Occurrence
    store: Location | None  # where commands will find it


def problem_message(alerts: Sequence[Alert], settings: WebhookSettings) -> Message:
    """The message for one alert, or for a list of several. Its commands hold only ids and the store's path."""
    listed, web, (finding, _, _, store) = alerts[: LISTED[settings.format]], settings.web_url, alerts[0]
    fields = {"count": len(alerts), "problems": [_problem(alert, web) for alert in listed]}
    if len(alerts) > 1:
        commands = [command(store, "findings", "--group")] if store else []
        return Message(
            _lines_for_many(listed, len(alerts)), commands, {"Problems": page_url(web, page="problems")}, fields
        )
    words = ("show", finding.trace), ("findings", "--fingerprint", finding.fingerprint)
    links = {"Run": _run_url(finding, web), "Problem": page_url(web, page="problems", problem=finding.fingerprint)}
    return Message(_lines_for_one(alerts[0]), [command(store, *each) for each in words] if store else [], links, fields)


def _lines_for_one(alert: Alert) -> list[str]:
    finding, version = alert.finding, line(alert.first.version)
    since = f"version {version}, {utc_time(alert.first.time_ns)}" if version else utc_time(alert.first.time_ns)
    return [
        f"{'Still occurring' if alert.repeated else 'New problem'}: {_title(finding)}",
        line(finding.summary, _SUMMARY) or "(no summary)",
        f"Since {since}. Problem {finding.fingerprint}, trace {finding.trace}.",
    ]


def _lines_for_many(listed: Sequence[Alert], count: int) -> list[str]:
    lines = [f"{count:,} problems, too many for a message each:"]
    for finding, _, first, _ in listed:
        since = f", since version {line(first.version)}" if first.version else ""
        lines.append(f"{finding.fingerprint} {_title(finding)}{since}")
    return lines + [f"and {count - len(listed):,} more"] * (count > len(listed))


def _title(finding: Finding) -> str:
    tool = f", tool {line(finding.tool)}" if finding.tool else ""
    return f"{line(finding.type)} ({finding.severity}){place(finding.service, finding.environment)}{tool}"


def _run_url(finding: Finding, web: str | None) -> str | None:
    return page_url(web, run=finding.trace, span=finding.span)


def _problem(alert: Alert, web: str | None) -> Document:
    finding = alert.finding
    names = ("fingerprint", "type", "severity", "service", "environment", "tool", "rule", "summary", "version")
    return {
        **{name: getattr(finding, name) for name in names},
        "time": utc_time(finding.time),
        "trace_id": finding.trace,
        "span_id": finding.span,
        "first_seen": utc_time(alert.first.time_ns),
        "first_version": alert.first.version,
        "repeated": alert.repeated,
        "command": alert.store and command(alert.store, "show", finding.trace),
        "url": _run_url(finding, web),
    }
