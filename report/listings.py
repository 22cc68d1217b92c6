"""Runs, problems, figures, blame and diffs as plain text without padding, for a reader that pays for each token."""

from collections.abc import Iterator
from itertools import count

from capybara_collector.debugger.blame import blame_run
from capybara_collector.debugger.diff import Diff
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report import comparison, labels, stats_text, units
from capybara_collector.report.no_runs import no_match, why_none
from capybara_collector.report.safe_text import safe, shortened, to_json
from capybara_collector.report.stats_documents import group_document
from capybara_collector.store.aggregate.compare import Comparison
from capybara_collector.store.aggregate.problems import problems
from capybara_collector.store.aggregate.stats import Stats
from capybara_collector.store.queries import browsing
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.queries.periods import PERIODS
from capybara_collector.store.reader import Reader, RunFilter, RunRow
from capybara_collector.store.schema.words import words_of
from capybara_collector.store.user_sql import LONGEST_VALUE, MOST_ROWS, Result

_RUNS_AT_ONCE = 100
_SEARCH_SECONDS = 10
_TEXT = 400


def runs(store: Reader, wanted: RunFilter, sort: str, ascending: bool) -> Iterator[str]:
    """Yield a line for each matching run. They are read as they are needed."""
    for offset in count(0, _RUNS_AT_ONCE):
        found = store.runs(wanted, _RUNS_AT_ONCE, offset, sort, ascending)
        yield from (_run(store, run) for run in found)
        if not (found or offset):
            yield why_none(store, wanted)
        if len(found) < _RUNS_AT_ONCE:
            return


def matches(store: Reader, phrase: str, wanted: RunFilter, most: int) -> Iterator[str]:
    """Yield up to `most` runs that contain the phrase, each with an excerpt."""
    if not words_of(phrase):
        raise CapybaraError("the text has no letters or digits to search for")
    found = browsing.find_phrase(store, phrase, wanted, most, _SEARCH_SECONDS, by_start=False)
    yield from (f"{_run(store, run)}\n  {hit.role}: {safe(hit.excerpt)}" for run, hit in found.matches)
    if found.gave_up:
        yield "These words are common, so only the newest text was searched."
    elif not found.matches:
        yield no_match(store, wanted)
    if browsing.lacks_content(store):
        yield "Some runs were stored without their content, and cannot be found by it."


def ranked_problems(store: Reader, wanted: RunFilter) -> Iterator[str]:
    """Yield the problems that are not muted, most urgent first, each with its latest finding."""
    found = problems(store, None, FindingFilter(muted=False, runs=wanted))
    for problem in found:
        latest = problem.latest
        yield (
            _joined(
                f"{latest.type} ({problem.severity})",
                "/".join(filter(None, [latest.service, latest.tool])),
                f"{units.plural(problem.runs, 'run')} {units.share(problem.share)}",
                f"NEW in {problem.first.version}" * problem.new,
                f"last {units.local_time(latest.time_ns)}",
            )
            + f"\n  run {store.short_id_of(store.resolve(latest.trace))} [{latest.span_id}]: "
            + safe(latest.summary, 200)
        )
    if not found:
        yield "No findings." if store.runs(wanted, 1) else why_none(store, wanted)


def groups(store: Reader, wanted: RunFilter, found: Stats, latest_first: bool) -> Iterator[str]:
    """Yield each group as a line of JSON, with the keys of `stats --json`."""
    period = next((key for key in found.by if key in PERIODS and latest_first), "")
    for group in sorted(found.groups, key=lambda each: each.keys.get(period) or "", reverse=True):
        figures = group_document(group).items()
        yield to_json({key: float(f"{v:.6g}") if isinstance(v, float) else v for key, v in figures if v != {}})
    if not found.groups:
        yield stats_text.why_no_groups(store, wanted, found)


def compared(store: Reader, found: Comparison) -> Iterator[str]:
    yield f"A has {units.plural(found.a_runs, 'run')}, B has {found.b_runs:,}."
    yield from map(safe, stats_text.conclusion(found))
    for metric in found.metrics:
        change, interval = stats_text.change(metric)
        examples = " ".join(store.short_id_of(run) for run in found.examples.get(metric.name, ()))
        yield _joined(
            f"{metric.name}: {' → '.join(stats_text.figure(metric.name, each) for each in (metric.a, metric.b))}",
            interval and f"{change} ({interval})",
            stats_text.verdict(metric),
            examples and f"example runs {examples}",
        )
    if pairs := found.pairs.changed:
        yield f"{len(pairs):,} of {units.plural(found.pairs.compared, 'shared question')} got a different answer:"
    for pair in pairs:
        question = safe(pair.question or labels.NOT_KEPT, 80)
        yield f"  {store.short_id_of(pair.a)} → {store.short_id_of(pair.b)}: {question}"


def suspects(store: Reader, row: RunRow, most: int) -> Iterator[str]:
    """Yield the `most` calls likeliest to have caused a bad run, and where the answer's figures came from."""
    stored = store.load(row.key)
    found = blame_run(stored, store.findings(row.key))
    if not (found.suspects and found.has_evidence):
        yield comparison.NO_EVIDENCE if found.suspects else comparison.NO_SUSPECTS
    for rank, suspect in enumerate(found.suspects[:most], 1):
        yield f"{rank}. [{suspect.call.step.span}] {comparison.title(suspect.call)}"
        yield from (f"  {safe(reason, _TEXT)}" for reason in suspect.reasons[: comparison.REASONS])
    if stored.run.answer_span and stored.answer() is None:
        yield comparison.NOT_FOLLOWED
    if found.origins:
        yield f"{comparison.ORIGINS}:"
    for origin in found.origins:
        yield f"  {safe(origin.term, 40)}: {comparison.source(origin)} [{origin.call.step.span}]"


def differences(difference: Diff) -> Iterator[str]:
    yield from (comparison.verdict(difference), comparison.totals(difference))
    for entry in comparison.folded(difference):
        if isinstance(entry, int):
            yield f"  … {units.plural(entry, 'more call')}, the same"
            continue
        index, row = entry
        spans = " ".join(f"[{call.step.span}]" for call in (row.a, row.b) if call)
        first = " · first divergence" * (index == difference.first_divergence)
        yield f"{comparison.MARKS[row.status]} {spans} {comparison.title(row.call)}{first}"
        for change in row.changes:
            if brief := comparison.in_brief(change):
                yield f"    {change.field}: {brief}"
                continue
            pieces = comparison.changed_words(change.before, change.after)
            for letter, status in ("A", "removed"), ("B", "added"):
                yield f"    {change.field} in {letter}: {shortened(comparison.side(pieces, status), _TEXT)}"
        yield from (f"    {line}" for line, _ in comparison.chunk_lines(row))


def column_names(result: Result) -> str:
    return to_json([name[:60] for name in result.columns])


def rows(result: Result) -> Iterator[str]:
    """Yield each row of a query as a JSON list."""
    for row in result.rows[:MOST_ROWS]:
        yield to_json([f"{v[:LONGEST_VALUE]}…" if isinstance(v, str) and len(v) > LONGEST_VALUE else v for v in row])
    if len(result.rows) > MOST_ROWS:
        yield f"Rows after the first {MOST_ROWS:,} are left out: use OFFSET, or aggregate."
    elif not result.rows:
        yield "No rows."


def _run(store: Reader, run: RunRow) -> str:
    return _joined(
        store.short_id_of(run),
        units.local_time(run.start_ns),
        f"{run.service} {run.version}",
        run.status if run.status != "ok" else "",
        "replay" * bool(run.replay_of),
        units.duration(run.end_ns - run.start_ns),
        units.cost(run).strip("-"),
        " ".join(f"!{kind}" for kind in run.findings),
        labels.scores(run),
        safe(run.label, 80),
    )


def _joined(*facts: str) -> str:
    return " · ".join(filter(None, (safe(fact, 200) for fact in facts)))
