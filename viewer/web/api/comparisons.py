"""Comparisons of two named sets of runs, and of a period with the one before."""

from capybara_collector.analysis.statistics import Difference
from capybara_collector.report import stats_text
from capybara_collector.report.json_documents import Document, run_list_document
from capybara_collector.report.overview import compared_with, deploy_document, times_of
from capybara_collector.report.sides import compare_named
from capybara_collector.report.stats_documents import comparison_document
from capybara_collector.report.time_axis import period_before
from capybara_collector.store.aggregate.compare import Comparison
from capybara_collector.store.aggregate.counts import run_counts
from capybara_collector.store.aggregate.deploys import deploys
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.reader import Reader, RunFilter
from capybara_collector.viewer.web.api.query import Query, run_filter, zone

_SIDE_KEYS = ("version", "prompt_version", "model", "environment", "service")
_VALUES = 50
_DEPLOYS = 6
_ANSWER_CHARACTERS = 2000


def changes(store: Reader, query: Query) -> Document:
    """How the filter's period differs from the one before."""
    wanted = run_filter(query)
    if not (before := period_before(store, wanted)):
        return {"before": None}
    found = compared_with(store, before, wanted)
    return {"before": times_of(before) | {"runs": found.a_runs}, "runs": found.b_runs, "metrics": _metrics(found)}


def sides(store: Reader, query: Query) -> Document:
    """What there is to compare: the latest deploys, newest first, and the values of some keys."""
    wanted, table = run_filter(query), RunTable(store)
    within = RunFilter(service=wanted.service, environment=wanted.environment)
    values = {key: [value for (value,) in run_counts(table, within, [key], _VALUES) if value] for key in _SIDE_KEYS}
    return {
        "deploys": [*map(deploy_document, deploys(table, wanted)[::-1][:_DEPLOYS])],
        "values": {key: sorted(each) for key, each in values.items() if len(each) > 1},
    }


def comparison(store: Reader, query: Query) -> Document:
    a, b = query.get("a", ""), query.get("b", "")
    found = compare_named(store, a, b, run_filter(query), query.getall("lower", ()), zone(query))
    document = comparison_document(found, a, b)
    for pair in document["changed_answers"]:
        pair |= {name: text[:_ANSWER_CHARACTERS] for name in ("question", "a", "b") if (text := pair[name])}
    return document | {"metrics": _metrics(found), "conclusion": [*stats_text.conclusion(found)]}


def _metrics(found: Comparison) -> list[Document]:
    def described(metric: Difference) -> Document:
        change, interval = stats_text.change(metric)
        figures = {side: stats_text.figure(metric.name, getattr(metric, side)) for side in "ab"}
        words = figures | {"change": change, "interval": interval, "verdict": stats_text.verdict(metric)}
        return metric._asdict() | {
            "text": words,
            "examples": [*map(run_list_document, found.examples.get(metric.name, ()))],
        }

    return [*map(described, found.metrics)]
