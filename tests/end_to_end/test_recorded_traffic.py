"""Every recorded run matches its truth.json, however its requests arrive."""

import json
import random

import pytest

from capybara_collector.pipeline.batch import LEVELS, REQUEST_TYPES, scopes
from capybara_collector.pipeline.discovery import installed
from capybara_collector.report.json_documents import show_document
from capybara_collector.store.reader import RunFilter, read_store
from tests.support.captures import captures
from tests.support.harness import pass_through

PROCESSORS = {"normalise": {}, "price": {}, "redact": {}, "detect": {}}
COUNTS = ("llm_calls", "retrievals", "tokens_in", "tokens_cache_read", "tokens_cache_write", "tokens_out")


def pieces(request, cut):
    """The request's spans or records, in requests of random sizes."""
    data_type = next(kind for kind, cls in REQUEST_TYPES.items() if isinstance(request, cls))
    resources, groups, items = LEVELS[data_type]
    for resource, group, whole in scopes(data_type, request):
        left = list(whole)
        while left:
            piece, size = type(request)(), cut.randint(1, 4)
            own = getattr(getattr(piece, resources).add(resource=resource.resource), groups).add(scope=group.scope)
            getattr(own, items).extend(left[:size])
            left = left[size:]
            yield piece


def scrambled(requests, seed):
    chance = random.Random(seed)
    cut = [piece for request in requests for piece in pieces(request, chance)]
    cut += chance.choices(cut, k=len(cut) // 4)
    chance.shuffle(cut)
    return cut


def shown(folder, requests):
    """The document that `show --json` prints for the only run."""
    path = folder / "capybara.db"
    pass_through(folder, requests, PROCESSORS, {"sqlite": {"path": str(path)}})
    with read_store(path) as store:
        [run] = store.runs(RunFilter())
        return json.loads("".join(show_document(run, store.load(run.key), store.findings(run.key))))


# The quick set takes every seventh, which spreads over the libraries and the scenarios.
CAPTURES = [pytest.param(each, marks=[pytest.mark.slow] if n % 7 else []) for n, each in enumerate(captures())]


@pytest.mark.parametrize("capture", CAPTURES, ids=repr)
def test_a_capture_matches_its_truth_in_any_order_and_batching(capture, tmp_path_factory):
    truth, run = capture.truth, shown(tmp_path_factory.mktemp("run"), capture.requests())

    recorded = [key for key in (*COUNTS, "final_answer", "failed_tools") if key not in truth["not_recorded"]]
    assert {key: run[key] for key in recorded} == {key: truth[key] for key in recorded}
    assert sorted(run["tools"]) == sorted(truth["tool_calls"])
    assert run["tool_calls"] == len(truth["tool_calls"])
    assert run["model"].startswith(truth["model"])
    assert run["cost_usd"] > 0
    # Where a tool failed and the reply says so, the wording decides whether it gave up.
    optional = {"gave_up"} if capture.name.endswith(("hedged", "tool_error")) else set()
    assert set(run["findings"]) - optional == set(truth["findings"]) & set(installed("detectors"))

    assert shown(tmp_path_factory.mktemp("run"), scrambled(capture.requests(), capture.name)) == run
