"""Asks for a score of the selected run, and records it."""

import asyncio
import re

from textual.widget import Widget

from capybara_collector.debugger.scoring import name_and_value, record_score
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report import labels
from capybara_collector.viewer.tui.bars.prompt import Prompt
from capybara_collector.viewer.tui.open_run import row_of
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.status import StatusMessage

_EXAMPLE = "NAME=VALUE, then any comment: helpful=no it made the price up"


class Scoring:
    """The score prompt. It offers the last name again, or all that was typed if that could not be stored."""

    def __init__(self, owner: Widget, prompt: Prompt, store: Location, worker: QueryWorker, author: str) -> None:
        self._owner, self._prompt, self._store, self._worker, self._author = owner, prompt, store, worker, author
        self._offered = ""
        self._in_order = asyncio.Lock()

    def ask(self, key: int) -> None:
        def answer(text: str) -> None:
            if not text.strip():
                return
            pair, _, comment = re.sub(r"\s*=\s*", "=", text.strip(), count=1).partition(" ")
            try:
                name, value = name_and_value(pair)
            except CapybaraError as error:
                raise ValueError(str(error)) from None
            self._offered = f"{name}="
            # Not exclusive: the next score must not cancel this one.
            self._owner.run_worker(self._record(key, name, value, comment, text), group="scoring")

        self._prompt.ask("score this run", _EXAMPLE, self._offered, answer, select=False)

    async def _record(self, key: int, name: str, value: str, comment: str, typed: str) -> None:
        try:
            async with self._in_order:
                trace = (await self._worker.read(lambda reader: row_of(reader, key))).trace
                score = await asyncio.to_thread(
                    record_score, self._store, trace, name, value, comment, "", self._author
                )
        except CapybaraError as error:
            self._offered = typed
            self._owner.post_message(StatusMessage("warning", f"Not scored: {error}"))
        else:
            lost = " The comment was not kept, as content is dropped here." * bool(
                comment.strip() and not score.comment
            )
            self._owner.post_message(StatusMessage("reply", f"Scored {labels.score(score)}.{lost}"))
