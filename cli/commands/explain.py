"""`capybara explain`: prints what filled a RAG run's context window."""

from collections.abc import Iterator

import typer
from msgspec.structs import asdict

from capybara_collector.cli import render
from capybara_collector.cli.options import AllOption, JsonOption
from capybara_collector.cli.options.named_run import RunArgument, named_run
from capybara_collector.cli.render import styled
from capybara_collector.cli.render.tables import Column, table
from capybara_collector.debugger.explain import explain as explanation_of
from capybara_collector.debugger.explain.explanation import Explanation
from capybara_collector.report import labels
from capybara_collector.report.explanation import Table, Topic, topics
from capybara_collector.report.safe_text import safe, wrapped

_TEXT_WIDTH = 120
_INDENT = "  "
_SHRINKS_TO = {"text": 20, "id": 12, "source": 12}
_OPTIONAL = {"source": 2, "path": 1}


def explain(ctx: typer.Context, run: RunArgument, everything: AllOption = False, json: JsonOption = False) -> None:
    """Show what went into a RAG run's context window.

    Reports token use and headroom, retrieved chunks and their scores, duplicates, truncation, evicted history, cache
    hits and the final prompt. It reads an SDK capture directly, so no pipeline needs to be running.
    """
    with named_run(ctx, run, everything) as (store, row):
        found, name = explanation_of(store.load(row.key)), store.short_id_of(row)
    if json:
        render.print_json({"id": row.id, "trace_id": row.trace} | asdict(found))
        return
    render.print_lines([f"{styled(name, 'bold')}  {styled(labels.run_facts(row)[0], 'dim')}"])
    render.print_lines(_lines(found))
    if not found.retrievals:
        render.remark("\nThis run recorded no retrieval.")


def _lines(found: Explanation) -> Iterator[str]:
    width = min(render.screen_width(), _TEXT_WIDTH) - len(_INDENT)
    said = {"Question": found.query, "Answer": found.response}
    for topic in [*(Topic(title, text=safe(text)) for title, text in said.items() if text), *topics(found)]:
        yield from ("", styled(topic.title, "bold"))
        for text, warns in topic.remarks:
            yield from (_INDENT + styled(line, "warning" if warns else "") for line in wrapped(text, width))
        yield from _table(topic.table) if topic.table else ()
        yield from (_INDENT + line for line in wrapped(topic.text, width))


def _table(shown: Table) -> list[str]:
    columns = [
        Column(title.upper(), is_number, _SHRINKS_TO.get(title, 0), _OPTIONAL.get(title, 0))
        for title, is_number in zip(shown.titles, shown.numeric, strict=True)
    ]
    columns[0] = columns[0]._replace(title=_INDENT + columns[0].title)
    return table(columns, [[_INDENT + first, *rest] for first, *rest in shown.rows])
