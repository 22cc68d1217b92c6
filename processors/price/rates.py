"""The arithmetic of one call's cost."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from capybara_collector.pipeline.model import Cost, Usage

MILLION = 1e6
# The names in `Usage.details` that may have a rate. Searches are paid for each; the others are tokens.
SEARCHES = ("web_searches", "storage_searches")
_MEDIA = ("audio", "image", "video")
_OUTPUTS = ("output_audio", "output_image", "output_video", "output_reasoning", "output_citation")
TOKEN_DETAILS = (*[f"input_{each}" for each in _MEDIA], *[f"cache_{each}_read" for each in _MEDIA], *_OUTPUTS)


class Rates(NamedTuple):
    """A model's prices, in US dollars per token."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    request: float = 0.0  # a call
    # A call with more input tokens than this pays `longer` rates on all of its tokens.
    up_to: float = float("inf")
    longer: Rates | None = None
    details: Mapping[str, float] = MappingProxyType({})  # tokens without a rate here are priced as text

    @classmethod
    def per_million(
        cls, input: float, output: float, cache_read: float | None, cache_write: float | None, one_hour: float | None
    ) -> Rates:
        """Build rates from prices per million tokens. A missing cache price defaults to the input price."""
        read = input if cache_read is None else cache_read
        write = input if cache_write is None else cache_write
        hour = write if one_hour is None else one_hour
        return cls(input / MILLION, output / MILLION, read / MILLION, write / MILLION, hour / MILLION)

    def cost(self, usage: Usage) -> Cost:
        input_rate, output_rate, read_rate, write_rate, hour_rate, request, up_to, longer, _ = self
        if longer and usage.input > up_to:
            return longer.cost(usage)
        uncached, brief = usage.input - usage.cache_read - usage.cache_write, usage.cache_write - usage.cache_write_1h
        fresh = uncached * input_rate if uncached > 0 else 0.0
        read = usage.cache_read * read_rate
        write = usage.cache_write_1h * hour_rate + (brief * write_rate if brief > 0 else 0.0)
        rest = usage.output * output_rate + request
        if usage.details:
            more_fresh, more_read, more_output = self._surcharges(usage)
            fresh, read, rest = fresh + more_fresh, read + more_read, rest + more_output + self.fees(usage)
        return Cost(fresh + read + write + rest, fresh, read, write)

    def fees(self, usage: Usage) -> float:
        """What the searches that the provider ran cost, apart from their tokens."""
        return sum(count * self.details.get(name, 0.0) for name, count in usage.details if name in SEARCHES)

    def _surcharges(self, usage: Usage) -> tuple[float, float, float]:
        """What tokens with rates of their own cost beyond text: in uncached input, cache reads and output."""
        counts, rate = dict(usage.details), self.details.get
        uncached, cached = max(usage.input - usage.cache_read - usage.cache_write, 0), usage.cache_read
        fresh = read = 0.0
        for media in _MEDIA:
            whole = counts.get(f"input_{media}", 0)
            # Where the cached share is not stated, it is what does not fit in the uncached input.
            from_cache = min(max(counts.get(f"cache_{media}_read", 0), whole - uncached), cached)
            new = min(max(whole - from_cache, 0), uncached)
            uncached, cached = uncached - new, cached - from_cache
            fresh += new * (rate(f"input_{media}", self.input) - self.input)
            read += from_cache * (rate(f"cache_{media}_read", self.cache_read) - self.cache_read)
        return fresh, read, sum(counts.get(name, 0) * (rate(name, self.output) - self.output) for name in _OUTPUTS)


def with_parts(reported: Cost, estimate: Cost) -> Cost:
    """Split the total that the source reported into parts, in the same proportions as our estimate."""
    if estimate.total <= 0:
        return reported
    scale = reported.total / estimate.total
    fresh, read, write = estimate.input * scale, estimate.cache_read * scale, estimate.cache_write * scale
    iterations = tuple(tuple(dollars * scale for dollars in each) for each in estimate.iterations)
    return Cost(reported.total, fresh, read, write, True, iterations=iterations)
