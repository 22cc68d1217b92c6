"""The `nop` exporter."""

from ...pipeline.batch import Batch
from ...pipeline.component import Exporter
from ...pipeline.settings import Settings


class NopExporter(Exporter[Settings]):
    """Accepts everything and keeps nothing."""

    leaves_copies = False

    async def export(self, batch: Batch) -> None:
        pass
