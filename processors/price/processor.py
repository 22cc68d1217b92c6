"""The `price` processor, which sets the cost of each model call from its token counts."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.caches import BoundedCache
from capybara_collector.pipeline.component import Context, Processor
from capybara_collector.processors.price.names import spellings
from capybara_collector.processors.price.rates import Rates, with_parts
from capybara_collector.processors.price.settings import PriceSettings

ListRates = Callable[[str, str, str, int], Rates | None]

# Prices change at midnight UTC, or on the half hour where they follow the time of day.
_SLOT_SECONDS = 1800
_SLOT = _SLOT_SECONDS * 10**9
_MAX_NAME = 512
_CACHE_BYTES = 4 << 20
_IMPORTER = ThreadPoolExecutor(1, "price")


def _load_catalogue() -> ListRates:
    from capybara_collector.processors.price.catalogue import list_rates

    return list_rates


class Price(Processor[PriceSettings]):
    """Works out what each model call cost."""

    settings_type = PriceSettings
    data_types = frozenset({DataType.TRACES, DataType.LOGS})
    needs_meaning = True
    informs = True

    def __init__(self, settings: PriceSettings, context: Context) -> None:
        super().__init__(settings, context)
        # Imported on a thread while the other components start. Only a call that needs a list price waits for it.
        self._catalogue = _IMPORTER.submit(_load_catalogue)

    async def start(self) -> None:
        self._overrides = self.settings.overrides()
        self._rates: BoundedCache[tuple[str, str, str, int], Rates | None] = BoundedCache(_CACHE_BYTES)

    async def process(self, batch: Batch) -> Batch:
        known = self._rates
        for view in batch.views:
            step = view.step
            if (usage := step.usage) is None or not step.model:
                continue
            key = (step.model, step.provider, step.tier, step.start // _SLOT)
            try:
                rates = known[key]
            except KeyError:
                rates = known.keep(key, await self._resolve(*key), len(step.model + step.provider + step.tier))
            if rates is not None:
                cost = rates.cost(usage)
                step.cost = with_parts(step.cost, cost) if step.cost and step.cost.reported else cost
        return batch

    async def _resolve(self, model: str, provider: str, tier: str, slot: int) -> Rates | None:
        if len(model) > _MAX_NAME or len(provider) > _MAX_NAME:
            return None
        if own := next((self._overrides[name] for name in spellings(model) if name in self._overrides), None):
            return own
        # Shielded, since a request that is cancelled while it waits must not cancel the loading for all.
        list_rates = await asyncio.shield(asyncio.wrap_future(self._catalogue))
        return list_rates(model, provider, tier, slot * _SLOT_SECONDS)
