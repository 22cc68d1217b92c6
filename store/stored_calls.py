"""Lists a store's model calls, for a receiver that has lost its own record of what it sent."""

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.opening import opened

_CALLS = """
    SELECT trace, span, spans.start_ns, spans.end_ns FROM runs JOIN spans ON run = runs.id
    WHERE source = ? AND kind = 'llm' AND event = 0
"""


def calls_from(location: Location, source: str) -> list[tuple[str, str, int, int]]:
    """The trace id, span id, start and end of each. Raises CapybaraError."""
    with opened(location) as db:
        return [(trace, span, start, end) for trace, span, start, end in db.execute(_CALLS, [source])]
