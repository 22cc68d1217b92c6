"""Checks the store for regressions at intervals, and posts one message when each begins and one when it ends."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from capybara_collector.exporters.webhook.history import AlertHistory
from capybara_collector.exporters.webhook.regression_messages import RegressionAlert, regression_message
from capybara_collector.exporters.webhook.sender import Sender
from capybara_collector.exporters.webhook.settings import WebhookSettings
from capybara_collector.pipeline.component import Context
from capybara_collector.pipeline.errors import CapybaraError, InternalError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.alerts import Record
from capybara_collector.store.reader import read_store

if TYPE_CHECKING:
    from capybara_collector.analysis.regressions import Regression

_KEY = "regressions"  # one record holds them all
_REST_FACTOR = 100  # a check is followed by a rest this many times as long, so that checks take 1% of a core


class RegressionAlerts:
    """Posts regressions as they begin and end. Nothing is queued: the next check finds what could not be posted."""

    def __init__(self, settings: WebhookSettings, context: Context, history: AlertHistory, sender: Sender) -> None:
        self._settings, self._log, self._history, self._sender = settings, context.log, history, sender
        self._cpu_seconds = 0.0  # of the last check
        self._checks = context.meter.counter("capybara_webhook_regression_checks", "Checks of the store.", "outcome")

    async def keep_checking(self) -> None:
        interval = self._settings.regressions.interval
        while True:
            # A user who sets a short interval has chosen to spend more on checks.
            await asyncio.sleep(max(interval, min(self._cpu_seconds * _REST_FACTOR, 10 * interval)))
            if store := self._history.store:
                try:
                    await self._check(store)
                    self._checks.add(1, "done")
                except Exception as error:
                    self._checks.add(1, "failed")
                    known = error if isinstance(error, CapybaraError | OSError) else InternalError.of(error)
                    self._log.warning("cannot check for or post regressions, and will try again: %s", known)

    async def _check(self, store: Location) -> None:
        records = await self._history.read([_KEY])
        known, news = await asyncio.to_thread(self._look, store, records.get(_KEY))
        if not news:
            return

        async def record(posted: Sequence[RegressionAlert]) -> None:
            changed = [each.regression for each in posted]
            places = {(each.service, each.environment) for each in changed}
            known[:] = [r for r in known if r.status != "firing" or (r.service, r.environment) not in places] + changed
            records.update(await self._history.write({_KEY: msgspec.json.encode(known).decode()}, records))

        async with self._history.turn():
            if await self._history.read([_KEY]) == records:  # or else another process was quicker
                await self._sender.send(news, partial(regression_message, settings=self._settings), record)

    def _look(self, location: Location, record: Record | None) -> tuple[list["Regression"], list[RegressionAlert]]:
        """The regressions that still matter, and what has changed. It blocks."""
        # Here, since NumPy is slow to import.
        from capybara_collector.analysis.regressions import Policy, Regression
        from capybara_collector.store.aggregate.regressions import StoredServices

        began, settings, own = time.thread_time(), self._settings, self._settings.regressions
        # On a common grid, so that processes that share a store make the same test, not one more.
        step = int(own.interval * 1e9) or 1
        now = (time.time_ns() - int(settings.wait.after_root * 1e9)) // step * step
        known: list[Regression] = []
        with suppress(msgspec.DecodeError):
            known = msgspec.json.decode(record.state, type=list[Regression]) if record else []
        horizon = now - 2e9 * (own.baseline + own.window)
        known = [each for each in known if max(each.found_at, each.until) > horizon]
        policy = Policy(own.interval, own.window, own.baseline, own.min_change)
        with read_store(location) as store:
            quiet_since = now - int(settings.wait.idle * 1e9)
            services = StoredServices(store, now, quiet_since, settings.min_severity, own.lower_is_better)
            news = [RegressionAlert(*each, location) for each in services.news(known, policy, settings.covers)]
        self._cpu_seconds = time.thread_time() - began
        return known, news
