"""Replay: serves a recorded run's model replies and tool results while its program runs again."""

from capybara_collector.store.queries.stored_run import StoredRun

# A resource attribute of a replay's spans: the trace id of the run that it replays.
REPLAY_OF = "capybara.replay.of"


def replay_of(stored: StoredRun) -> str | None:
    """Return the trace id of the run that this one replays, if it is a replay."""
    roots = stored.run.tree.roots
    original = stored.details(roots[0].span).resource.get(REPLAY_OF) if roots else None
    return original if isinstance(original, str) else None
