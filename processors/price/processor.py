"""The `price` processor, which sets the cost of each model call from its token counts."""

import asyncio
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

from capybara_collector.pipeline.batch import Batch, DataType, scopes
from capybara_collector.pipeline.component import Context, Processor
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.otlp_views import digest_of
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
        if self.settings.cost_attribute and batch.data_type is DataType.TRACES:
            _write_costs(batch, self.settings.cost_attribute)
        return batch


def _write_costs(batch: Batch, key: str) -> None:
    """Add the cost to the span of each priced model call, unless it has that attribute already."""
    if not any(view.step.cost for view in batch.views):
        return
    steps = defaultdict[tuple[str, str], deque[Step]](deque)  # a batch may hold several versions of a span
    for view in batch.views:
        steps[view.trace, view.step.span].append(view.step)
    request = batch.copy()
    for _, _, spans in scopes(DataType.TRACES, request):
        for span in spans:
            versions = steps.get((span.trace_id.hex(), span.span_id.hex()))
            step = versions.popleft() if versions else None
            if step and step.cost and step.kind == "llm" and all(pair.key != key for pair in span.attributes):
                span.attributes.add(key=key).value.double_value = step.cost.total
                step.digest = digest_of(span.SerializeToString())  # `redact` finds a masked span's step by it
    batch.replace(request)
