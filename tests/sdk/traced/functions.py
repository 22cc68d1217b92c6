"""Every kind of function, asserting that each behaves as it would untraced."""

import asyncio
import datetime
import gc
import inspect
from collections.abc import Iterable

import capybara
from capybara import trace
from opentelemetry import trace as otel
from pydantic import BaseModel, SecretStr

assert capybara.init() is capybara.init()
tracer = otel.get_tracer("host")


def outside():
    return not otel.get_current_span().get_span_context().is_valid


@trace(tool="lookup")
def lookup(sku, *more, currency="EUR", **options):
    return {"sku": sku}


assert lookup("A", 1, currency="USD", fast=True) == {"sku": "A"}
assert str(inspect.signature(lookup)) == "(sku, *more, currency='EUR', **options)"


class Shop:
    @trace
    def method(self, n):
        return n

    @trace
    @classmethod
    def over_class(cls, n):
        return cls

    @classmethod
    @trace
    def under_class(cls, n):
        return cls

    @trace
    @staticmethod
    def static(n):
        return n

    async def __call__(self, n):
        return n


assert (Shop().method(1), Shop.over_class(1), Shop().under_class(1), Shop().static(1)) == (1, Shop, Shop, 1)
assert asyncio.run(trace(Shop())(1)) == 1
problem = TimeoutError("too slow")


@trace
async def failing():
    raise problem


try:
    asyncio.run(failing())
except TimeoutError as error:
    problem = None if error is problem else problem
assert problem is None


@trace
def steps():
    with tracer.start_as_current_span("held"):
        sent = yield 1
        tracer.start_span("under held").end()
    try:
        yield sent
    except KeyError:
        yield "caught"
    return "done"


generator = steps()
assert inspect.isgeneratorfunction(steps)
assert (next(generator), outside(), generator.send(2), generator.throw(KeyError())) == (1, True, 2, "caught")
try:
    next(generator)
except StopIteration as end:
    generator = end.value
assert generator == "done"
closed = []


@trace
def abandoned():
    try:
        yield from range(9)
    finally:
        closed.append("sync")


async def stream():
    try:
        yield (yield 1)
    except KeyError:
        yield "caught"
    finally:
        await asyncio.sleep(0)
        closed.append("async")


async def main():
    whole, left = trace(tool="stream")(stream)(), trace(tool="left open")(stream)()
    got = await anext(whole), outside(), await whole.asend(2), await whole.athrow(KeyError())
    assert got == (1, True, 2, "caught")
    await whole.aclose()
    await anext(left)
    return left


next(abandoned())
asyncio.run(main())
assert closed == ["sync", "async", "async"]


class Hostile:
    def __repr__(self):
        raise RuntimeError


class Lazy(BaseModel):
    rows: Iterable[int]
    key: SecretStr


cycle = []
cycle.append(cycle)
numbers, lazy = iter([1, 2]), Lazy(rows=iter([3]), key="hunter2")
odd = [numbers, lazy, Hostile(), cycle, float("nan"), "\ud800", {(1, 2): {2, 1}}, datetime.date(2026, 1, 2), object()]
assert trace(tool="odd")(lambda value: value)(odd) is odd
assert (list(numbers), list(lazy.rows)) == ([1, 2], [3])
trace(tool="huge")(lambda: {"rows": ["x" * 1000] * 10**6, "after": 1})()

trace(kind="agent", name="agent")(lambda question: "Yes.")("Is it?")
capybara.schema("foreign", {"type": "object"})
tracer.start_span("foreign", attributes={"tool.name": "foreign"}).end()
gc.collect()
