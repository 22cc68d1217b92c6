"""Formats webhook messages, as plain JSON or for Slack."""

import html
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.pipeline.telemetry.logs import printable
from capybara_collector.store.queries.problems import Occurrence

Document = dict[str, Any]

_LISTED = {"json": 100, "slack": 10}  # of the problems in one message
_LABEL = 80
_SUMMARY = 400  # Slack refuses a block of over 3,000 characters, and escaping may make five of one
_ZERO_WIDTH = "\N{ZERO WIDTH SPACE}"


class Alert(NamedTuple):
    """One problem to report, with the finding that shows it."""

    finding: Finding
    repeated: bool
    first: Occurrence
    store: Location | None  # where commands will find it


def message(alerts: Sequence[Alert], format: str) -> Document:
    """The body of one POST, for one alert or a list of several."""
    listed = alerts[: _LISTED[format]]
    lines = _lines_for_one(alerts[0]) if len(alerts) == 1 else _lines_for_many(listed, len(alerts))
    if format == "slack":
        return _for_slack(lines, _commands(alerts))
    return {
        "text": "\n".join(lines + _commands(alerts)),
        "count": len(alerts),
        "problems": [_problem(alert) for alert in listed],
    }


def _lines_for_one(alert: Alert) -> list[str]:
    finding, version = alert.finding, _line(alert.first.version)
    since = f"version {version}, {_time(alert.first.time_ns)}" if version else _time(alert.first.time_ns)
    return [
        f"{'Still occurring' if alert.repeated else 'New problem'}: {_title(finding)}",
        _line(finding.summary, _SUMMARY) or "(no summary)",
        f"Since {since}. Problem {finding.fingerprint}, trace {finding.trace}.",
    ]


def _lines_for_many(listed: Sequence[Alert], count: int) -> list[str]:
    lines = [f"{count:,} problems, too many for a message each:"]
    for finding, _, first, _ in listed:
        since = f", since version {_line(first.version)}" if first.version else ""
        lines.append(f"{finding.fingerprint} {_title(finding)}{since}")
    return lines + [f"and {count - len(listed):,} more"] * (count > len(listed))


def _title(finding: Finding) -> str:
    service = f" in {_line(finding.service)}" if finding.service else ""
    tool = f", tool {_line(finding.tool)}" if finding.tool else ""
    return f"{_line(finding.type)} ({finding.severity}){service}{tool}"


def _commands(alerts: Sequence[Alert]) -> list[str]:
    """Commands to investigate with. They hold only ids and the store's path, so no trace text reaches a shell."""
    finding, store = alerts[0].finding, alerts[0].store
    if store is None:
        return []
    if len(alerts) > 1:
        return [_command(store, "findings", "--group")]
    return [_command(store, "show", finding.trace), _command(store, "findings", "--fingerprint", finding.fingerprint)]


def _command(store: Location, *words: str) -> str:
    return printable(shlex.join(["capybara", *words, "-db", str(store)]))


def _problem(alert: Alert) -> Document:
    finding = alert.finding
    return {
        **{name: getattr(finding, name) for name in ("fingerprint", "type", "severity", "service", "tool", "rule")},
        "summary": finding.summary,
        "version": finding.version,
        "time": _time(finding.time),
        "trace_id": finding.trace,
        "span_id": finding.span,
        "first_seen": _time(alert.first.time_ns),
        "first_version": alert.first.version,
        "repeated": alert.repeated,
        "command": alert.store and _command(alert.store, "show", finding.trace),
    }


def _for_slack(lines: list[str], commands: list[str]) -> Document:
    """A Slack message of plain-text blocks, in which no markup is read. `text` is for notifications."""
    lines = [html.escape(line, quote=False) for line in lines]
    # Services that take Slack's format but show `text` make mentions and links of bare words too.
    text = (
        "\n".join(lines)
        .replace("@", f"@{_ZERO_WIDTH}")
        .replace("://", f":{_ZERO_WIDTH}//")
        .replace("](", f"]{_ZERO_WIDTH}(")
    )
    commands = [html.escape(command, quote=False) for command in commands]
    return {
        "text": "\n".join([text, *commands]),
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": line, "emoji": False}}
            for line in lines + commands
        ],
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _line(text: str, length: int = _LABEL) -> str:
    line = printable(" ".join(text[: 4 * length].split()))
    return line if len(line) <= length else line[: length - 1] + "…"


def _time(ns: int) -> str:
    return datetime.fromtimestamp(ns // 10**9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
