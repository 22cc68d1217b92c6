"""Prints a session as one conversation, for `capybara show SESSION`."""

from collections import Counter
from collections.abc import Iterator

from capybara_collector.cli.render import print_json, print_lines, styled
from capybara_collector.cli.render.run_report import text_block
from capybara_collector.report import labels, units
from capybara_collector.report.safe_text import safe
from capybara_collector.report.sessions import Exchange, Session, session_document
from capybara_collector.store.reader import Reader


def print_session(store: Reader, session: Session, json: bool) -> None:
    if json:
        print_json(session_document(session))
        return
    users = ", ".join(dict.fromkeys(each.run.user_id for each in session.exchanges if each.run.user_id))
    facts = [
        units.plural(len(session.exchanges), "run"),
        units.cost(session).strip("-"),
        users and f"user {safe(users)}",
    ]
    print_lines([f"{styled(f'session {safe(session.id)}', 'bold')}  {' · '.join(filter(None, facts))}"])
    for each in session.exchanges:
        print_lines(_exchange(store, each))


def _exchange(store: Reader, exchange: Exchange) -> Iterator[str]:
    run = exchange.run
    facts = [units.local_time(run.start_ns), units.duration(run.end_ns - run.start_ns), units.cost(run).strip("-")]
    name = store.short_id_of(run)
    yield ""
    yield f"{styled(name, 'bold')}  {styled(' · '.join(filter(None, [*facts, labels.scores(run)])), 'dim')}"
    yield from text_block(f"User: {exchange.question or '(not recorded)'}", "  ")
    if tools := [tool + f" x{times}" * (times > 1) for tool, times in Counter(exchange.tools).items()]:
        yield from text_block(f"Tools: {', '.join(tools)}", "  ", 3, "dim")
    yield from text_block(f"Agent: {exchange.answer or '(no answer recorded)'}", "  ")
    if run.status == "error":
        yield styled("  x failed", "error")
    if run.findings:
        yield styled(f"  ! {safe(', '.join(run.findings))}", "warning")
