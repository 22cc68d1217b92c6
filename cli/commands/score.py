"""`capybara score`: records a person's score of a run."""

import re
from dataclasses import replace
from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import AuthorOption, ConfigOption, JsonOption, options, store_location
from capybara_collector.cli.options.named_run import RunArgument, stored_run
from capybara_collector.debugger.scoring import TRACE_ID, human_score, name_and_value, record_scores
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.redaction import Redaction
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report import labels
from capybara_collector.report.json_documents import score_document
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries import run_ids
from capybara_collector.store.reader import RunRow, read_store

_SPAN_ID = re.compile("[0-9a-f]{16}")


def score(
    ctx: typer.Context,
    run: RunArgument,
    pairs: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="A number, yes or no, or a label.")],
    comment: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is redacted as the run's content is.")] = "",
    span: Annotated[str | None, typer.Option(metavar="ID", help="Score only this span: its id or a prefix.")] = None,
    author: AuthorOption = "",
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Record your score of a run, such as helpful=0 or tone=rude.

    It replaces the same author's earlier score of that name. A whole trace id may name a run that has not arrived yet.
    """
    values = [name_and_value(pair) for pair in pairs]
    location, redaction = _store_and_redaction(ctx, config)
    row, trace = _run(ctx, location, run)
    span_id = "" if span is None else _span(location, row, span.strip())
    given = [human_score(trace, name, value, comment, span_id, author) for name, value in values]
    stored = record_scores(location, given, redaction)
    if json:
        render.print_json([{"trace_id": trace} | score_document(each) for each in stored])
    else:
        render.print_lines([f"Scored {safe(row.id if row else trace)}: {', '.join(map(labels.score, stored))}"])
    if given[0].comment and not stored[0].comment:
        render.remark(
            "The comment was not kept: content is dropped here, or is masked with patterns that only -c FILE can give."
        )
    if not (row and row.spans):
        render.remark("That run is not in the store. The score is kept aside, and counts only if the run arrives.")


def _store_and_redaction(ctx: typer.Context, config: str | None) -> tuple[Location, Redaction]:
    redaction = Redaction(drops_content=options(ctx).no_content)
    if config is None:
        return store_location(ctx), redaction
    from capybara_collector.cli.pipelines.configuration import load, store_of

    plan = load(config, options(ctx)).plan
    location = store_of(plan, options(ctx))
    for pipeline in plan.pipelines:
        if location in pipeline.stores:
            redaction |= pipeline.redaction
    ctx.obj = replace(options(ctx), db=location)
    return location, redaction


def _run(ctx: typer.Context, location: Location, name: str) -> tuple[RunRow | None, str]:
    """The named run, if it is stored, and its trace id."""
    with read_store(location) as store:
        if TRACE_ID.fullmatch(trace := name.strip().lower()) and not run_ids.matching(store.db, trace, 1):
            return None, trace
    row = stored_run(ctx, name.strip())
    return row, row.trace


def _span(location: Location, row: RunRow | None, name: str) -> str:
    if not (row and row.spans):
        if not _SPAN_ID.fullmatch(name.lower()):
            raise CapybaraError("the run has not arrived, so --span must be a whole span id, of 16 hex digits")
        return name.lower()
    with read_store(location) as store:
        steps = store.load(row.key).run.tree.steps
    found = [step.span for step in steps if name in (step.span, step.own_id)] or [
        step.span for step in steps if step.span.startswith(name.lower())
    ]
    if len(found) != 1 or not name:
        problem = "several spans" if found else "no span"
        raise CapybaraError(f"the run has {problem} whose id starts with {name!r}. `capybara show --json` lists them.")
    return found[0]
