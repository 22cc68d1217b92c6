"""Any order, batching and duplication of a run's spans, with restarts between, stores the same runs and findings."""

import random
from functools import partial
from itertools import pairwise

import pytest
from msgspec.structs import replace

from capybara_collector.pipeline.batch import LEVELS, REQUEST_TYPES, scopes
from capybara_collector.store.reader import RunFilter, read_store
from tests.support.captures import captures
from tests.support.corpus import FOLDERS, detect_settings, requests_of
from tests.support.harness import pass_through
from tests.support.stores import exporter_of

PLAIN = [folder for folder in FOLDERS if not detect_settings(folder)]
SOURCES = {
    "captures": (lambda: [request for capture in captures() for request in capture.requests()], None),
    "corpus": (lambda: [request for folder in PLAIN for request in requests_of(folder)], None),
    **{f.name: (lambda f=f: list(requests_of(f)), detect_settings(f)) for f in FOLDERS if f not in PLAIN},
}


def singles(requests):
    """A request for each span or record. Each run is a service of its own: what earlier runs teach is exempt."""
    for request in requests:
        data_type = next(kind for kind, cls in REQUEST_TYPES.items() if isinstance(request, cls))
        resources, groups, items = LEVELS[data_type]
        for resource, group, members in scopes(data_type, request):
            for member in members:
                single = type(request)()
                own = getattr(single, resources).add()
                own.resource.attributes.extend(a for a in resource.resource.attributes if a.key != "service.name")
                own.resource.attributes.add(key="service.name", value={"string_value": f"s{member.trace_id.hex()}"})
                getattr(getattr(own, groups).add(scope=group.scope), items).append(member)
                yield single


def batched(requests, size):
    open_batches = {}
    for request in requests:
        batch, left = open_batches.pop(type(request), None) or (type(request)(), size())
        batch.MergeFrom(request)
        if left > 1:
            open_batches[type(request)] = batch, left - 1
        else:
            yield batch
    yield from (batch for batch, _ in open_batches.values())


def stored(folder, store, sessions, detect):
    processors = {"normalise": None, "price": None, "redact": None, "detect": detect}
    for requests in sessions:
        pass_through(folder, requests, processors, exporter_of(store))
    with read_store(store) as reader:
        runs = {run.trace: replace(run, key=0) for run in reader.runs(RunFilter(everything=True))}
        return runs, {finding.id: replace(finding, run_key=0) for finding in reader.findings()}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_order_batching_duplicates_and_restarts_change_nothing(source, tmp_path, new_store):
    read, detect = SOURCES[source]
    pieces = list(singles(read()))
    runs, findings = stored(tmp_path / "in-order", new_store(), [batched(pieces, lambda: 10_000)], detect)
    assert findings
    for seed, restarts in enumerate((0, 1, 3)):
        chance = random.Random(seed)
        shuffled = pieces + chance.choices(pieces, k=len(pieces) // 4)
        chance.shuffle(shuffled)
        # A stop has every run judged as far as it is known, so the spans after it are late ones.
        cuts = [0, *sorted(chance.sample(range(len(shuffled)), restarts)), len(shuffled)]
        sizes = partial(chance.randint, 1, 200)
        sessions = [batched(shuffled[start:end], sizes) for start, end in pairwise(cuts)]
        other_runs, other_findings = stored(tmp_path / str(seed), new_store(), sessions, detect)
        assert other_findings == findings
        assert other_runs == runs
