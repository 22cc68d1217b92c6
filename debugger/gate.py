"""The CI gate, which decides whether findings fail a build."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.debugger.baseline import Accepted, Baseline
from capybara_collector.debugger.blind_spots import ANY, BlindSpot, blind_spots
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.limits import TOO_LONG
from capybara_collector.pipeline.model import Severity
from capybara_collector.store.queries.findings import FindingFilter, FindingRow
from capybara_collector.store.reader import Reader, RunFilter, RunRow

UNMUTED = FindingFilter(muted=False)
# A healthy agent also asks, declines and retries, so `any` leaves these notes out.
MAY_BE_HEALTHY = ("needs_input", "gave_up", "failing_tool")


class GateResult(Struct):
    """The findings that a gate saw, split into failing and accepted."""

    runs: int  # the agent runs that were looked at
    findings: list[FindingRow]  # those that the baseline does not accept, newest first
    failing: list[FindingRow]
    accepted: list[FindingRow]
    unplaced: int  # the baseline's entries that name an occurrence which the store does not have
    unjudged: list[BlindSpot] = []  # looked for only if nothing is failing


class Gate(Struct, frozen=True):
    """The finding types that fail a build, and a baseline of problems to ignore."""

    fail_on: frozenset[str] = frozenset()  # types, or `any`
    baseline: Baseline | None = None
    allows_unjudged: bool = False

    def apply(self, store: Reader, runs: Sequence[int] | None = None, wanted: FindingFilter = UNMUTED) -> GateResult:
        """Apply the gate to the runs with these keys, or to all runs.

        It has passed only if `failing` is empty, `runs` is above 0 and it `accepts` what is unjudged.
        """
        if runs is None:
            found = store.findings(None, None, wanted)
        else:
            found = [finding for key in runs for finding in store.findings(key, None, wanted)]
            found.sort(key=lambda finding: -finding.time_ns)
        rows = gated_runs(store, runs, wanted)
        known = self.baseline.accepted(store) if self.baseline else Accepted(frozenset(), 0)
        new = [finding for finding in found if finding.fingerprint not in known.fingerprints]
        failing = [finding for finding in new if not finding.muted and self.fails_on(finding.type, finding.severity)]
        return GateResult(
            # A finding may be about a service that only takes part in another's runs.
            runs=max(len(rows), len({finding.run_key for finding in found})),
            findings=new,
            failing=failing,
            accepted=[finding for finding in found if finding.fingerprint in known.fingerprints],
            unplaced=known.unplaced,
            unjudged=blind_spots(store, rows, self.fail_on) if self.fail_on and not failing else [],
        )

    def accepts(self, unjudged: Sequence[BlindSpot]) -> bool:
        return self.allows_unjudged or not unjudged

    def fails_on(self, type_: str, severity: Severity) -> bool:
        """A run too long to evaluate could hide any finding, so it fails every gate."""
        if severity == "note" and type_ in MAY_BE_HEALTHY:
            return type_ in self.fail_on
        return bool(self.fail_on if type_ == TOO_LONG else {ANY, type_.lower()} & self.fail_on)


def gated_runs(store: Reader, runs: Sequence[int] | None, wanted: FindingFilter = UNMUTED) -> list[RunRow]:
    """Return the agent runs among those with these keys, or else all that the filter covers."""
    if runs is not None:
        return [row for row in map(store.run, runs) if row.is_agent]
    among = replace(wanted.runs or RunFilter(), everything=False, service=wanted.service, since_ns=wanted.since_ns)
    return [row for row in store.runs(among) if among.count_replays or not row.replay_of]


def parse_types(lists: Sequence[str]) -> frozenset[str]:
    """Parse comma-separated finding types. An empty list is refused, as it usually comes from an unset variable."""
    names = frozenset(name for each in lists for name in each.lower().replace(",", " ").split())
    if lists and not names:
        raise CapybaraError("--fail-on needs comma-separated finding types, or `any`")
    return names


def check_types(names: Collection[str], known: Collection[str]) -> None:
    """Raise CapybaraError, with a suggestion, if a name is not a known finding type."""
    choices = sorted({ANY, *map(str.lower, known)})
    for name in sorted(set(names).difference(choices)):
        close = get_close_matches(name, choices, 1)
        hint = f"did you mean {close[0]}?" if close else f"the types are {', '.join(choices)}."
        raise CapybaraError(f"{name!r} is not a finding type; {hint} For a rule of your own, name its file with -c.")
