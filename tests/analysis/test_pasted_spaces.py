"""A no-break space or an invisible character that was pasted into a rule does not stop it matching."""

import pytest

from tests.support.harness import pass_through
from tests.support.otlp import root, span, tool, traces

SPELLINGS = {
    "no-break space inside": lambda text: text.replace(" ", "\u00a0"),
    "narrow space inside": lambda text: text.replace(" ", "\u202f"),
    "no-break space at each end": lambda text: f"\u00a0{text}\u00a0",
    "zero-width space": lambda text: f"{text}\u200b",
}


@pytest.mark.parametrize("typed", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("test", ["equals", "contains"])
def test_a_mapping(tmp_path, typed, test):
    rules = {
        "only_for": typed("acme step"),
        "kind": [{"attr": typed("acme.step"), test: typed("Model call"), "kind": typed("llm")}],
        "fields": {"model": typed("acme.model")},
    }
    values = ["model call", "model\u00a0call", "modelcall"]
    spans = [span(f"acme step {value}", {"acme.step": value, "acme.model": "m"}) for value in values]
    views = pass_through(tmp_path, [traces(*spans)], {"normalise": rules}).views
    assert [(view.step.kind, view.step.model) for view in views] == [("llm", "m"), ("llm", "m"), ("other", "m")]


@pytest.mark.parametrize("typed", SPELLINGS.values(), ids=SPELLINGS)
def test_a_detectors_names(tmp_path, typed):
    detectors = {
        "rules": {"define": [{"name": "mail", "when": {"tool": typed("send mail")}}]},
        "tool_error": {"ignore_tools": [typed("send mail")]},
    }
    request = traces(tool("send mail", {}, {"error": "refused"}), root())
    found = pass_through(tmp_path, [request], {"normalise": {}, "detect": {"detectors": detectors}}).findings
    assert [finding.type for finding in found] == ["mail"]
