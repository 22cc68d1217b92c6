"""A judge's daily budget. The day's spending is kept in the store, so restarts and other processes share it."""

import asyncio
import time
from collections.abc import Callable

from capybara_collector.debugger.judges.client import JudgeClient, NoReplyError, Reply
from capybara_collector.debugger.judges.prompt import Messages
from capybara_collector.pipeline.errors import CapybaraError, PermanentError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import SET_META
from capybara_collector.store.opening import opened

Price = Callable[[int, int], float]  # dollars, for tokens in and out

_NANO = 10**9
_BYTES_PER_TOKEN = 3  # on the low side, so that an estimate is on the high side
_REPLY_TOKENS = 200


class BudgetSpentError(CapybaraError):
    """Today's budget has no room for another request."""


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


class DailyBudget:
    """Limits what the judge of one name spends in a UTC day.

    A request's likely cost is counted before it is sent, and corrected by its reply, so a crash loses no spending.
    """

    def __init__(self, store: Location, name: str, dollars: float, price: Price) -> None:
        self._store, self._name, self._price = store, name, price
        self._dollars, self._limit = dollars, round(dollars * _NANO)
        self._first_request = asyncio.Lock()
        self._has_paid = False

    def spent_today(self) -> float:
        with opened(self._store) as db:
            return int(db.meta(self._key("spent", today())) or 0) / _NANO

    async def ask(self, client: JudgeClient, messages: Messages) -> Reply | None:
        """Send a request if the budget has room for it. Raises BudgetSpentError, and what the client raises."""
        async with self._first_request:  # It goes alone, to learn what one costs.
            if not self._has_paid:
                return await self._ask(client, messages)
        return await self._ask(client, messages)

    async def _ask(self, client: JudgeClient, messages: Messages) -> Reply | None:
        day, tokens_in = today(), sum(_tokens(each["content"]) for each in messages)
        estimate = round(self._price(tokens_in, _REPLY_TOKENS) * _NANO)
        if estimate > self._limit:
            raise PermanentError("not sent: it would cost more than the whole daily budget")
        reserved = self._reserve(day, estimate)
        try:
            reply = await client.ask(messages)
        except NoReplyError:
            raise
        except CapybaraError:  # A refusal costs nothing.
            self._settle(day, reserved, 0)
            raise
        self._settle(day, reserved, round(self._cost(reply, tokens_in) * _NANO) if reply else 0)
        self._has_paid = self._has_paid or reply is not None
        return reply

    def _cost(self, reply: Reply, tokens_in: int) -> float:
        return reply.cost_usd or self._price(reply.tokens_in or tokens_in, reply.tokens_out or _tokens(reply.text))

    def _reserve(self, day: str, estimate: int) -> int:
        """Count a request as costing its estimate, or as much as the day's dearest if that is more."""
        with opened(self._store, write=True) as db, db.transaction():
            spent = db.add_to_counter(self._key("spent", day), 0)
            reserved = max(estimate, int(db.meta(self._key("dearest", day)) or 0))
            if spent + reserved > self._limit:
                raise BudgetSpentError(f"the daily budget of ${self._dollars:g} is spent until 00:00 UTC")
            db.add_to_counter(self._key("spent", day), reserved)
            if not spent:
                db.execute("DELETE FROM meta WHERE key LIKE 'judge on %' AND key < ?", [f"judge on {day}"])
        return reserved

    def _settle(self, day: str, reserved: int, cost: int) -> None:
        with opened(self._store, write=True) as db, db.transaction():
            db.add_to_counter(self._key("spent", day), cost - reserved)
            if cost > int(db.meta(dearest := self._key("dearest", day)) or 0):
                db.execute(SET_META, (dearest, str(cost)))

    def _key(self, figure: str, day: str) -> str:
        return f"judge on {day} {figure} {self._name}"


def _tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN
