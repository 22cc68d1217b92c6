"""List prices, from the data that comes with genai-prices. Importing this is slow."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

from capybara_collector.processors.price.names import is_self_hosted, sellers, spellings
from capybara_collector.processors.price.rates import Rates

_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "requests_kcount")


def list_rates(model: str, provider: str, tier: str, seconds: int) -> Rates | None:
    """The rates in force at this Unix time, or None if they are not known."""
    if not (found := _find(model, provider)):
        return None
    seller, info = found
    # A seller that borrows another's list of models does not borrow its discounts.
    own = any(info is each for each in seller.models)
    return _rates(info.get_prices(datetime.fromtimestamp(seconds, UTC), _variant(tier) if own else None))


@lru_cache(4096)
def _find(model: str, provider: str) -> tuple[Provider, ModelInfo] | None:
    names, named = spellings(model), sellers(model, provider)
    if any(map(is_self_hosted, named)):
        return None
    known = [seller for name in named if (seller := find_provider_by_id(providers, name))]
    tries = [(seller, name) for seller in known for name in names]
    # An OpenAI client may have called any vendor, so in the end the model's maker is asked.
    tries += [(p, name) for name in names for p in providers if p.model_match and p.model_match.is_match(name)]
    # OpenAI is tried last, because its embedding models' names do not identify it.
    tries += [(p, name) for name in names for p in providers if p.id == "openai"]
    for seller, name in tries:
        if info := seller.find_model(name, all_providers=providers):
            return seller, info
    return None


def _variant(tier: str) -> dict[str, str]:
    words = re.findall("[a-z]+", tier.lower())
    if not words:
        return {}
    context = {"service_tier": words[-1], "speed": "fast" if "fast" in words else ""}
    return context | {"processing": "batch"} if {"batch", "batches"} & set(words) else context


def _rates(price: ModelPrice) -> Rates | None:
    listed = [getattr(price, key) for key in _KEYS]
    if listed[0] is None and listed[1] is None:
        return None
    starts = {tier.start for each in listed if isinstance(each, TieredPrices) for tier in each.tiers}
    rates, up_to = None, float("inf")
    for start in sorted({-1, *starts}, reverse=True):
        input, output, read, write, hour, request = (_above(start, each) for each in listed)
        flat = Rates.per_million(input or 0.0, output or 0.0, read, write, hour)
        rates, up_to = flat._replace(request=(request or 0.0) / 1000, up_to=up_to, longer=rates), start
    return rates


def _above(tokens: int, price: TieredPrices | float | None) -> float | None:
    if isinstance(price, TieredPrices):
        return float(next((tier.price for tier in reversed(price.tiers) if tier.start <= tokens), price.base))
    return None if price is None else float(price)
