"""The `price` processor, which sets the cost of each model call from its token counts."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.component import Context, Processor
from capybara_collector.processors.price.pricer import Pricer, load_catalogue
from capybara_collector.processors.price.settings import PriceSettings

_IMPORTER = ThreadPoolExecutor(1, "price")


class Price(Processor[PriceSettings]):
    """Works out what each model call cost."""

    settings_type = PriceSettings
    data_types = frozenset({DataType.TRACES, DataType.LOGS})
    needs_meaning = True
    informs = True

    def __init__(self, settings: PriceSettings, context: Context) -> None:
        super().__init__(settings, context)
        # Imported on a thread while the other components start. Only a call that needs a list price waits for it.
        self._catalogue = _IMPORTER.submit(load_catalogue)

    async def start(self) -> None:
        self._pricer = Pricer(self.settings.overrides(), self._catalogue.result)

    async def process(self, batch: Batch) -> Batch:
        steps = [view.step for view in batch.views if view.step.usage]
        if not self._catalogue.done() and any(map(self._pricer.needs_catalogue, steps)):
            # Shielded, since a request that is cancelled while it waits must not cancel the loading for all.
            await asyncio.shield(asyncio.wrap_future(self._catalogue))
        for step in steps:
            self._pricer.price(step)
        return batch
