"""`capybara blame`: prints the calls most likely to have caused a bad run."""

from collections.abc import Iterator
from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption
from capybara_collector.cli.options.named_run import RunArgument, named_run
from capybara_collector.cli.render import styled
from capybara_collector.debugger.blame import Blame, blame_run
from capybara_collector.report import comparison, units
from capybara_collector.report.json_documents import call_document
from capybara_collector.report.safe_text import cut, safe, wrapped

_SUSPECTS = 5
_ORIGINS = 8


def blame(
    ctx: typer.Context,
    run: RunArgument,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show N suspects. Default: 5, or all with --json.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Rank the calls most likely to have caused a bad run.

    It traces the numbers and names in the answer back to the call where each first appeared, and gives reasons for each
    suspect. It calls no model, and says when it has no evidence.
    """
    with named_run(ctx, run) as (store, row):
        stored = store.load(row.key)
        found = blame_run(stored, store.findings(row.key))
        answer = stored.answer()
    if json:
        suspects = [
            call_document(each.call)
            | {"reason": each.reasons[0], "reasons": each.reasons, "score": round(each.score, 3)}
            for each in found.suspects[:limit]
        ]
        origins = [{"term": each.term, **call_document(each.call)} for each in found.origins]
        render.print_json({"run": row.id, "has_evidence": found.has_evidence, "suspects": suspects, "origins": origins})
        return
    render.print_lines(_lines(found, answer, limit or _SUSPECTS))
    if stored.run.answer_span and answer is None:
        render.remark(comparison.NOT_FOLLOWED)


def _lines(found: Blame, answer: str | None, limit: int) -> Iterator[str]:
    width = min(render.screen_width(), 120)
    if answer:
        yield from (styled("Answer", "bold"), *(f"  {line}" for line in wrapped(safe(answer, 400), width - 2)), "")
    yield styled("Suspects", "bold") if found.suspects else comparison.NO_SUSPECTS
    if found.suspects and not found.has_evidence:
        yield from (f"  {line}" for line in wrapped(comparison.NO_EVIDENCE, width - 2))
    for rank, suspect in enumerate(found.suspects[:limit], 1):
        title = cut(comparison.title(suspect.call), max(width - 30, 20))
        style = "error" if rank == 1 and found.has_evidence else ""
        yield f"{rank:3}. {styled(title, style)}  {styled(safe(suspect.call.span), 'dim')}"
        for reason in suspect.reasons[: comparison.REASONS]:
            yield from (f"     {line}" for line in wrapped(safe(reason), width - 5))
    if found.origins:
        yield from ("", styled(comparison.ORIGINS, "bold"))
    for origin in found.origins[:_ORIGINS]:
        where = styled(safe(origin.call.span), "dim")
        yield f"  {safe(origin.term, 40)}: {comparison.source(origin)}  {where}"
    if (more := len(found.origins) - _ORIGINS) > 0:
        yield styled(f"  and {units.plural(more, 'other')}", "dim")
