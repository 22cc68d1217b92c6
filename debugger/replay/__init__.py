"""Stands in for a recorded run's model and tools while its program runs again. docs/replay.md has the rules."""

from capybara_collector.store.queries.stored_run import StoredRun

# A resource attribute of a replay's spans: the trace id of the run that it replays.
REPLAY_OF = "capybara.replay.of"


def replay_of(stored: StoredRun) -> str | None:
    roots = stored.run.tree.roots
    original = stored.details(roots[0].span).resource.get(REPLAY_OF) if roots else None
    return original if isinstance(original, str) else None
