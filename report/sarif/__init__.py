"""Renders findings as a SARIF 2.1.0 log for GitHub's code scanning."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import msgspec

from capybara_collector.analysis.catalogue import DESCRIPTIONS
from capybara_collector.pipeline.telemetry.logs import printable
from capybara_collector.report.sarif.places import Repository as Repository
from capybara_collector.report.sarif.places import SourceLocation
from capybara_collector.store.queries.findings import SEVERITIES, FindingRow
from capybara_collector.store.reader import Reader

MAX_RESULTS = 5000  # GitHub shows no more, and with `_cut` they stay under its 10 MB

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_SECURITY_SEVERITY = {"injection_followed": "9.0", "secret_leak": "8.0", "prompt_injection": "6.0"}
_SUMMARY_BYTES = 600
_NAME_BYTES = 100
_TAG_OPENING = re.compile(r"<(?=[A-Za-z/!?])")
# SARIF reads brackets as a link and braces as a placeholder.
_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})

Document = dict[str, Any]


def sarif_log(store: Reader, findings: Sequence[FindingRow], repository: Repository, complete: bool = True) -> bytes:
    """Render findings, given newest first, as SARIF.

    `complete` is false if the agent stopped early, so that some findings may be missing.
    """
    kept = _select_results(findings)
    problems: dict[str, list[FindingRow]] = defaultdict(list)
    for finding in kept:
        problems[finding.fingerprint].append(finding)
    places = repository.locate(store, problems)
    rules: dict[str, Document] = {}
    for finding in kept:
        rules.setdefault(_rule_id(finding), _rule(finding))
    index = {id: position for position, id in enumerate(sorted(rules))}
    invocation: Document = {"executionSuccessful": complete}
    if left_out := len(findings) - len(kept):
        text = f"{left_out} findings were left out, repeats first: GitHub shows at most {MAX_RESULTS}."
        invocation["toolExecutionNotifications"] = [{"level": "warning", "message": {"text": text}}]
    driver = {"name": "capybara", "version": version("capybara-collector"), "rules": [rules[id] for id in index]}
    hashes = {place: repository.line_hash(place) for place in set(places.values())}
    results = [_result(each, index, place := places[each.fingerprint], hashes[place]) for each in kept]
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    return msgspec.json.format(msgspec.json.encode({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})) + b"\n"


def _select_results(findings: Sequence[FindingRow]) -> list[FindingRow]:
    """Choose the findings that fit GitHub's limit: each problem's newest before any repeat, then by severity."""
    seen: Counter[str] = Counter()

    def rank(finding: FindingRow) -> tuple[int, int]:
        seen[finding.fingerprint] += 1
        return seen[finding.fingerprint], -SEVERITIES.index(finding.severity)

    return sorted(findings, key=rank)[:MAX_RESULTS]


def _rule_id(finding: FindingRow) -> str:
    """A finding that came from upstream may have any text for its type."""
    return re.sub(r"[^\w.-]", "_", _cut(finding.type, _NAME_BYTES)) or "unknown"


def _rule(finding: FindingRow) -> Document:
    id = _rule_id(finding)
    description = DESCRIPTIONS.get(id, f"An agent run matched the rule {id}")
    properties: Document = {"tags": ["ai-agent", "reliability"]}
    if id in _SECURITY_SEVERITY:
        properties = {"tags": ["ai-agent", "security"], "security-severity": _SECURITY_SEVERITY[id]}
    advice = "`capybara show RUN` shows the run, and `capybara blame RUN` where its answer came from."
    return {
        "id": id,
        "shortDescription": {"text": description},
        "fullDescription": {"text": f"{description}. This was seen in a trace of the running agent."},
        "help": {"text": f"{description}. {advice} To accept the problem, add it to a baseline with --write-baseline."},
        "defaultConfiguration": {"level": finding.severity},
        "properties": properties,
    }


def _result(finding: FindingRow, index: dict[str, int], place: SourceLocation, line_hash: str | None) -> Document:
    id = _rule_id(finding)
    region = {"startLine": place.line, "startColumn": 1, "endLine": place.line, "endColumn": 2}
    location = {"artifactLocation": {"uri": quote(place.path, errors="replace")}, "region": region}
    text = f"{_cut(finding.summary, _SUMMARY_BYTES) or id} (run {_cut(finding.run, _NAME_BYTES)})"
    return {
        "ruleId": id,
        "ruleIndex": index[id],
        "level": finding.severity,
        "message": {"text": _TAG_OPENING.sub("‹", text).translate(_ESCAPES)},
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {
            "primaryLocationLineHash": line_hash or f"{finding.fingerprint}:1",  # the only one that GitHub reads
            "capybara/v1": finding.fingerprint,
        },
        "properties": {name: _cut(getattr(finding, name), _NAME_BYTES) for name in ("run", "span", "service", "tool")},
    }


def _cut(text: str, size: int) -> str:
    """One printable line of at most `size` bytes."""
    return printable(" ".join(text[:size].split())).encode()[:size].decode(errors="ignore")
