"""Renders the results of a set of regression cases as JSON, JUnit XML and Markdown."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from capybara_collector.debugger.case_checks import CaseResult
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural

_NOT_XML = re.compile("[^\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKDOWN_ROWS = 100  # A comment on a pull request holds 65,536 characters.


def summary(results: Sequence[CaseResult]) -> str:
    counts = Counter[str](each.worst.status for each in results)
    words = {"failed": "failed", "error": "could not be judged"}
    rest = "".join(f", {counts[status]:,} {word}" for status, word in words.items() if status in counts)
    return f"{counts['passed']:,} of {plural(len(results), 'case')} passed{rest}."


def passes(result: CaseResult) -> str:
    """How many attempts passed, or nothing if there was only one."""
    return f"{result.passes}/{len(result.attempts)}" if len(result.attempts) > 1 else ""


def case_document(result: CaseResult) -> dict[str, Any]:
    worst = result.worst
    return {
        "case": result.name,
        "question": result.question,
        "status": worst.status,
        "passes": result.passes,
        "attempts": len(result.attempts),
        "seconds": round(result.seconds, 3),
        "run": worst.trace,
        "divergences": worst.divergences,
        "error": worst.error or None,
    }


def junit(results: Sequence[CaseResult]) -> bytes:
    counts = Counter(each.worst.status for each in results)
    totals = {"tests": str(len(results)), "failures": str(counts["failed"]), "errors": str(counts["error"])}
    totals |= {"name": "capybara", "time": f"{sum(each.seconds for each in results):.3f}"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped="0")
    for result in results:
        name, worst = _xml(result.name), result.worst
        test = ElementTree.SubElement(suite, "testcase", classname="capybara", name=name, time=f"{result.seconds:.3f}")
        if worst.status != "passed":
            fault = ElementTree.SubElement(test, "error" if worst.error else "failure", message=_xml(worst.reasons[0]))
            share = [f"Passed {passes(result)} attempts."] if passes(result) else []
            fault.text = _xml("\n".join([f"Question: {result.question}", *share, *worst.reasons]))
            ElementTree.SubElement(test, "system-out").text = _xml(worst.output)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def markdown(results: Sequence[CaseResult]) -> bytes:
    """A heading, and a table with the cases that did not pass first."""
    lines = [f"### capybara: {summary(results)}", "", "| Case | Result | Question | Why |", "|---|---|---|---|"]
    for result in sorted(results, key=lambda each: each.worst.status == "passed")[:_MARKDOWN_ROWS]:
        status = f"{result.worst.status} {passes(result)}".strip()
        why = _code("; ".join(result.worst.reasons), 300)
        lines.append(f"| {_code(result.name, 80)} | {status} | {_code(result.question, 120)} | {why} |")
    if len(results) > _MARKDOWN_ROWS:
        lines += ["", f"And {len(results) - _MARKDOWN_ROWS:,} more."]
    return "\n".join([*lines, ""]).encode(errors="replace")


def _xml(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)


def _code(text: str, length: int) -> str:
    """A table cell as a code span, in which no link, mention or tag is live."""
    text = safe(text, length).replace("`", "'").replace("|", "¦").strip()
    return f"`{text}`" if text else ""
