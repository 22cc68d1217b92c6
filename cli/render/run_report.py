"""Prints one run for `capybara show`: its question, answer, findings and span tree."""

from collections import defaultdict
from collections.abc import Iterator

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.cli.render import print_json_pieces, print_lines, screen_width, styled
from capybara_collector.cli.render.tables import Cell, Column, table
from capybara_collector.pipeline.model import Score, Step
from capybara_collector.report import labels, units
from capybara_collector.report.json_documents import show_document
from capybara_collector.report.plumbing import plumbing
from capybara_collector.report.run_tree import Node, RunTree
from capybara_collector.report.safe_text import cut, safe, wrapped
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.reader import FindingRow, Reader, RunRow

_TEXT_WIDTH = 120
_TEXT_LINES = 30
_NOTE_LINES = 3
_DEEPEST_INDENT = 12
_COLUMNS = (
    Column("  SPAN", shrinks_to=36),
    Column("TOOK", right=True),
    Column("IN", right=True, optional=1),
    Column("OUT", right=True, optional=1),
    Column("COST", right=True),
)


def print_run(store: Reader, row: RunRow, json: bool, unfold: bool = False) -> None:
    stored, findings = store.load(row.key), store.findings(row.key)[::-1]
    if json:
        print_json_pieces(show_document(row, stored, findings, store.scores(row.key)))
        return
    print_lines(_header(row, store.short_id_of(row)))
    if row.replay_of:
        print_lines([f"a replay of {safe(row.replay_of, 32)}"])
    print_lines(_sections(stored, findings))
    print_lines(_scores(store.scores(row.key)))
    folded = set() if unfold else plumbing(stored.run, [finding.span_id for finding in findings])
    print_lines(_tree(RunTree(stored), findings, folded))
    if folded:
        print_lines([styled(f"  {len(folded):,} spans of framework plumbing are folded; --unfold lists them", "dim")])


def _header(run: RunRow, name: str) -> Iterator[str]:
    status = styled(run.status, "error" if run.status == "error" else "dim")
    yield f"{styled(name, 'bold')}  {status}  {styled(f'trace {run.trace}', 'dim')}"
    for line in labels.run_facts(run):
        yield from wrapped(line, screen_width())


def _sections(stored: StoredRun, findings: list[FindingRow]) -> Iterator[str]:
    run = stored.run
    for title, span, text in (
        ("Question", run.question_span, stored.question()),
        ("Answer", run.answer_span, stored.answer()),
    ):
        if span:
            yield from ("", styled(title, "bold"))
            yield from text_block(text, "  ", _TEXT_LINES) if text else [styled(f"  {labels.NOT_KEPT}", "dim")]
    if findings:
        yield from ("", styled("Findings", "bold"))
    for finding in findings:
        where = cut(safe(finding.span_name or finding.span), 40)
        yield f"  {styled(f'! {safe(finding.type, 40)}', finding.severity)} ({finding.severity}) on {where}"
        yield from text_block(finding.summary, "    ", _NOTE_LINES)


def _scores(scores: list[Score]) -> Iterator[str]:
    if scores:
        yield from ("", styled("Scores", "bold"))
    for score in scores:
        yield f"  {labels.score(score)}  {styled(labels.score_origin(score), 'dim')}"
        yield from text_block(score.comment, "    ", _NOTE_LINES)


def text_block(text: str, indent: str, most: int = _TEXT_LINES, style: str = "") -> list[str]:
    """Wrap and indent a text, and cut it after `most` lines."""
    width = max(min(screen_width(), _TEXT_WIDTH) - len(indent), 20)
    lines = wrapped(text[: (most + 1) * width], width)
    if len(lines) > most or len(text) > (most + 1) * width:
        lines = [*lines[:most], "… (--json has all of it)"]
    return [indent + styled(line, style) for line in lines]


def _tree(tree: RunTree, findings: list[FindingRow], folded: set[str]) -> Iterator[str]:
    by_span = defaultdict(list)
    for finding in findings:
        by_span[finding.span_id].append(finding)
    rows: list[list[Cell]] = []
    notes: list[list[str]] = []
    guides: list[str] = []  # the vertical guide line of each ancestor level
    said: set[str] = set()  # each reason for a missing price is given once
    nodes = list(tree.walk(folded))
    for position, (depth, last, node) in enumerate(nodes):
        del guides[max(depth - 1, 0) :]
        branch = "".join(guides[-_DEEPEST_INDENT:]) + (("└ " if last else "├ ") if depth else "")
        if depth:
            guides.append("  " if last else "│ ")
        own = by_span.get(node.span, []) if isinstance(node, Step) else []
        mark, style = ("x", "error") if node.failed else ("!", own[0].severity) if own else (" ", "")
        level = f"[{depth}] " if depth > _DEEPEST_INDENT + 1 else ""
        rows.append([(f"{mark} {branch}{level}{labels.title(tree, node)}", style), *_figures(tree, node)])

        has_children = position + 1 < len(nodes) and nodes[position + 1][0] > depth
        indent = "  " + "".join(guides[-_DEEPEST_INDENT - 1 :]) + ("│ " if has_children else "  ")
        notes.append(text_block(labels.failure(tree, node), indent, _NOTE_LINES, "error") if node.failed else [])
        if isinstance(node, Step) and (billed := tree.billed.get(node.span)) and (why := units.why_unpriced(billed)):
            notes[-1] += text_block(f"unpriced: {why}", indent, _NOTE_LINES, "dim") if why not in said else []
            said.add(why)
        for finding in own:
            notes[-1] += text_block(f"{finding.type}: {finding.summary}", indent, _NOTE_LINES, finding.severity)
    if rows:
        titles, *lines = table(_COLUMNS, rows)
        yield from ("", titles)
        for line, its_notes in zip(lines, notes, strict=True):
            yield from (line, *its_notes)


def _figures(tree: RunTree, node: Node) -> list[Cell]:
    if isinstance(node, ToolCall):
        return ["", "", "", ""]
    took = units.duration(node.end - node.start)
    if not (billed := tree.billed.get(node.span)):
        return [took, "", "", ""]
    tokens = [units.amount(billed.usage.input), units.amount(billed.usage.output)] if billed.usage else ["", ""]
    return [took, *tokens, (units.price(billed), "" if billed.cost else "dim")]
