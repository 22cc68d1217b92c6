"""Counters and gauges for components. Counting is a dictionary update; nothing else happens until a scrape.

    self._dropped = context.meter.counter("capybara_dropped_runs", "Runs that were not kept.", "reason")
    self._dropped.add(1, "sampled_out")
    context.meter.gauge("capybara_held_runs", "Runs awaiting a decision.", lambda: len(self._held))

Every series also carries its component's id, as in `processor="name"`. The engine already counts what goes
into and out of each component, under the Collector's names.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

MAX_SERIES = 500  # of one counter; label values may come from traces, whose senders can invent any number
MAX_LABEL_CHARACTERS = 128
OVERFLOW = "(other)"

Sample = tuple[dict[str, str], float]


class Counter:
    """A metric that only grows, with one series for each combination of label values."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self._labels = labels
        self._totals: dict[tuple[str, ...], float] = {} if labels else {(): 0}

    def add(self, amount: float, *values: str) -> None:
        """Add to the series with these label values. Past MAX_SERIES, new series are counted together."""
        if values not in self._totals:
            values = tuple(value[:MAX_LABEL_CHARACTERS] for value in values)
            if values not in self._totals and len(self._totals) >= MAX_SERIES:
                values = (OVERFLOW,) * len(values)
        self._totals[values] = self._totals.get(values, 0) + amount

    def samples(self) -> list[Sample]:
        return [(dict(zip(self._labels, values, strict=True)), total) for values, total in self._totals.items()]


@dataclass(frozen=True)
class Family:
    """All series of one name."""

    kind: Literal["counter", "gauge"]
    description: str
    sources: list[tuple[Mapping[str, str], Callable[[], list[Sample]]]] = field(default_factory=list)

    def samples(self) -> Iterator[Sample]:
        """Sources with the same labels, such as one exporter in two pipelines, are added up."""
        totals: dict[tuple[tuple[str, str], ...], float] = defaultdict(float)
        for owner, read in self.sources:
            for labels, value in read():
                totals[(*owner.items(), *labels.items())] += value
        return ((dict(labels), value) for labels, value in totals.items())


@dataclass(frozen=True)
class Meter:
    """One component's access to the process's metrics. Use it on the event loop only."""

    families: dict[str, Family] = field(default_factory=dict)
    owner: Mapping[str, str] = field(default_factory=dict)
    served: bool = False  # whether anything can scrape; where counting takes work, skip it if not
    refreshers: list[Callable[[], Awaitable[None]]] = field(default_factory=list)  # awaited before each scrape

    def of(self, /, **owner: str) -> "Meter":
        """Return a meter that adds these labels to every series."""
        return replace(self, owner={**self.owner, **owner})

    def counter(self, name: str, description: str, *labels: str) -> Counter:
        """Register a counter. Leave `_total` off its name."""
        counter = Counter(labels)
        self.families.setdefault(name, Family("counter", description)).sources.append((self.owner, counter.samples))
        return counter

    def gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        """Register a gauge. `read` is called at each scrape, only between the component's `start` and `stop`."""
        family = self.families.setdefault(name, Family("gauge", description))
        family.sources.append((self.owner, lambda: [({}, read())]))
