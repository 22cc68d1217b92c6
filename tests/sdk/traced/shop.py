"""Each tool keeps to its declared schema, then breaks it."""

from dataclasses import dataclass
from typing import TypedDict

import capybara
from pydantic import BaseModel, Field


class Model(BaseModel):
    price: float
    shop_name: str = Field("", serialization_alias="shopName")


@dataclass
class Record:
    price: float
    model: "Model | None" = None


class Typed(TypedDict):
    price: float


SHAPES = {"model": Model, "record": Record, "typed": Typed, "plain": {"required": ["price"]}}
KEPT = {"model": Model(price=1), "record": Record(1, Model(price=2)), "typed": {"price": 1}, "plain": {"price": 1}}

capybara.init(service_name="shop")
for name, shape in SHAPES.items():
    capybara.schema(name, shape)


capybara.schema("offers", Record)


@capybara.trace
def offers():
    yield KEPT["record"]


@capybara.trace(kind="agent")
def agent(results):
    for name, result in results.items():
        capybara.trace(tool=name)(lambda sku, result=result: result)("A-1")
    list(offers())


agent(KEPT)
agent({name: {"cost": 1} for name in SHAPES})
