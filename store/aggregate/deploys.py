"""Finds deploys: the first runs of a service's new version, or of its prompt's."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.grouping import group
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.queries.run_filter import RunFilter


class Deploy(NamedTuple):
    """When a version first ran, and the one that first ran before it."""

    time_ns: int
    service: str
    key: str  # version or prompt_version
    before: str
    after: str


def deploys(table: RunTable, wanted: RunFilter) -> list[Deploy]:
    """Every deploy in the filter's service and environment, oldest first. Its other conditions would misdate them."""
    scope = replace(RunFilter(wanted.everything), service=wanted.service, environment=wanted.environment)
    starts, found = table.numbers("start_ns").astype(np.int64, copy=False), []
    timed, runs = table.select(scope) & (starts > 0), np.arange(len(table), dtype=np.int32)
    for key in ("version", "prompt_version"):
        if len(table.text(key).labels) <= 2:  # the empty one, and one more
            continue
        pairs = group(table, runs, timed, ["service", key], {})
        firsts = (-arrays.greatest(pairs.groups, pairs.size, -starts[pairs.rows])).tolist()
        latest: dict[str, str] = {}
        for time, (service, version) in sorted(zip(firsts, pairs.values(), strict=True)):
            if version and service in latest:
                found.append(Deploy(time, service, key, latest[service], version))
            if version:
                latest[service] = version
    return sorted(found)
