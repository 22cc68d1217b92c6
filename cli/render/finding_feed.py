"""Prints findings as they are stored, for `findings --follow`."""

import sys
import time
from typing import NoReturn

from msgspec.structs import replace

from capybara_collector.cli.render import print_json, print_lines, remark
from capybara_collector.cli.render.finding_table import finding_table
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report.json_documents import finding_document
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.queries.live import LiveStore

_POLL_SECONDS = 0.3


def follow_findings(
    location: Location, run: int | None, wanted: FindingFilter, backlog: int | None, json: bool
) -> NoReturn:
    """Poll the store and print findings in the order they were stored, so that one on an old run is not missed."""
    seen: tuple[str, int] | None = None
    live, titled, last_error = LiveStore(location), False, ""
    while True:
        found, lines = [], []
        try:
            with live.view() as store:
                if seen is None:
                    arrived = store.findings(run, backlog, wanted)
                else:
                    after = seen[1] if seen[0] == store.store_id else 0
                    arrived = store.findings(run, None, replace(wanted, arrived_after=after))
                arrived.reverse()
                table = finding_table(store, arrived)[titled:] if arrived and not json else []
                found, lines, seen, last_error = arrived, table, (store.store_id, store.last_arrival()), ""
        except CapybaraError as error:
            if last_error != (last_error := str(error)):
                remark(f"{safe(last_error)}; still following")
        # Outside the view: a slow reader of our output must not block the store's checkpoints.
        for finding in found if json else ():
            print_json(finding_document(finding))
        print_lines(lines)
        titled = titled or bool(lines)
        sys.stdout.flush()
        time.sleep(_POLL_SECONDS)
