"""Prints the report of `capybara compare`."""

from collections.abc import Iterator

from capybara_collector.analysis.statistics import Difference
from capybara_collector.cli.render import print_lines, screen_width, styled
from capybara_collector.cli.render.tables import Cell, Column, table
from capybara_collector.report import labels, stats_text, units
from capybara_collector.report.safe_text import cut, safe, wrapped
from capybara_collector.store.aggregate.compare import Comparison, Pairs
from capybara_collector.store.reader import Reader

_CHANGED_ANSWERS = 5
_STYLES = {"worse": "error", "better": "added"}
_COLUMNS = (
    Column("METRIC", shrinks_to=20),
    Column("A", right=True),
    Column("B", right=True),
    Column("CHANGE", right=True, optional=1),
    Column("INTERVAL"),
    Column("B IS"),
)


def print_comparison(store: Reader, found: Comparison, a: str, b: str, limit: int | None) -> None:
    for letter, name, runs in ("A", a, found.a_runs), ("B", b, found.b_runs):
        print_lines([f"{styled(letter, 'bold')}  {safe(name)}, {units.plural(runs, 'run')}"])
    print_lines(["", *table(_COLUMNS, [*map(_row, found.metrics)]), ""])
    for sentence in stats_text.conclusion(found):
        print_lines(wrapped(sentence, screen_width()))
    if found.examples:
        print_lines(["", styled("Example runs", "bold")])
    for name, examples in found.examples.items():
        side = "B" if name in found.worse else "A"
        print_lines([f"  {safe(name)}, in {side}: {' '.join(store.short_id_of(run) for run in examples)}"])
    for verb, cases in ("mended", found.mended), ("broke", found.broken):
        if cases:
            print_lines(["", styled(f"B {verb} {units.plural(len(cases), 'case')}", "bold")])
        for case in cases[:limit]:
            change = f"passed {case.a:.0%} → {case.b:.0%}, as in {store.short_id_of(case.run)}"
            print_lines([cut(f"  {case.run.replay_of[:8]}  {change}  {safe(case.run.label)}", screen_width())])
    if found.pairs.compared:
        print_lines(_pairs(store, found.pairs, _CHANGED_ANSWERS if limit is None else limit))


def _row(metric: Difference) -> list[Cell]:
    figures = (stats_text.figure(metric.name, each) for each in (metric.a, metric.b))
    change, interval = stats_text.change(metric)
    verdict = stats_text.verdict(metric), _STYLES.get(metric.verdict, "dim")
    return [safe(metric.name), *figures, change, (interval, "dim"), verdict]


def _pairs(store: Reader, pairs: Pairs, limit: int) -> Iterator[str]:
    among = f" of the latest {pairs.compared:,}" if pairs.compared < pairs.questions else ""
    yield ""
    yield styled(
        f"Both were asked {units.plural(pairs.questions, 'question')}, and {len(pairs.changed):,}{among} "
        f"got a different answer",
        "bold",
    )
    for pair in pairs.changed[:limit]:
        yield cut(f"  {safe(pair.question or labels.NOT_KEPT)}", screen_width())
        for letter, run, answer in ("A", pair.a, pair.answer_a), ("B", pair.b, pair.answer_b):
            missing = "(no answer)" if pair.question else labels.NOT_KEPT
            yield cut(f"    {letter} {store.short_id_of(run)}  {safe(answer or missing)}", screen_width())
    if len(pairs.changed) > limit:
        yield styled("  … --limit shows more", "dim")
