"""Says why a list of runs is empty."""

from difflib import get_close_matches

from msgspec.structs import replace

from capybara_collector.analysis.catalogue import DESCRIPTIONS
from capybara_collector.report import units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.keys import why_empty
from capybara_collector.store.reader import Reader, RunFilter


def no_match(store: Reader, wanted: RunFilter) -> str:
    """Return the "no run matches" message. An unknown finding type gets only a hint, as a user's rule may raise it."""
    close = get_close_matches(wanted.finding or "", DESCRIPTIONS, 1)
    if close and close != [wanted.finding]:
        return f"No run matches. Did you mean --finding {close[0]}?"
    reason = why_empty(store, replace(wanted, finding=None))
    return safe(f"No run matches: {reason}", 4000) if reason else "No run matches."


def why_none(store: Reader, wanted: RunFilter) -> str:
    if store.count_runs(RunFilter(wanted.everything)):
        return no_match(store, wanted)
    if others := store.count_runs(RunFilter(everything=True)):
        return f"No agent runs yet; --all shows {units.plural(others, 'other trace')}."
    return "No runs yet."
