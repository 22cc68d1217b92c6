"""The arithmetic of one call's cost."""

from __future__ import annotations

from typing import NamedTuple

from capybara_collector.pipeline.model import Cost, Usage

MILLION = 1e6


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
        input_rate, output_rate, read_rate, write_rate, hour_rate, request, up_to, longer = self
        if longer and usage.input > up_to:
            return longer.cost(usage)
        uncached, brief = usage.input - usage.cache_read - usage.cache_write, usage.cache_write - usage.cache_write_1h
        fresh = uncached * input_rate if uncached > 0 else 0.0
        read = usage.cache_read * read_rate
        write = usage.cache_write_1h * hour_rate + (brief * write_rate if brief > 0 else 0.0)
        return Cost(fresh + read + write + usage.output * output_rate + request, fresh, read, write)


def with_parts(reported: Cost, estimate: Cost) -> Cost:
    """Split the total that the source reported into parts, in the same proportions as our estimate."""
    if estimate.total <= 0:
        return reported
    scale = reported.total / estimate.total
    return Cost(reported.total, estimate.input * scale, estimate.cache_read * scale, estimate.cache_write * scale, True)
