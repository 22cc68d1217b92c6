"""Prints what each tool gives during a replay."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass

import capybara
from capybara import trace
from pydantic import BaseModel


class Price(BaseModel):
    amount: float


@dataclass
class Offer:
    prices: list[Price]


@trace
def text(sku) -> str: ...
@trace
def declared(): ...
@trace
def as_dict() -> dict: ...
@trace
async def annotated() -> "Offer | None": ...
@trace
def items() -> Iterator[Price]:
    yield


@trace
async def stream() -> AsyncIterator[str]:
    yield


async def drain():
    return [each async for each in stream()]


@trace(kind="agent")
def agent():
    print(repr(text("A")), repr(declared()), as_dict(), asyncio.run(annotated()), list(items()), asyncio.run(drain()))
    for name in "builtin", "key", "unicode", "exit":
        try:
            trace(tool=name)(print)("ran")
        except Exception as error:
            print(type(error).__name__, type(error).__base__.__name__, error)
    trace(tool="live")(print)("ran live")
    with suppress(BaseException):
        trace(tool="unrecorded")(print)("ran")


capybara.init()
capybara.schema("declared", Price)
capybara.schema("as_dict", Price)
agent()
