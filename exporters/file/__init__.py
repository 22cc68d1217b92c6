"""The `file` exporter."""

from pathlib import Path
from typing import Literal

from ...pipeline.batch import Batch
from ...pipeline.codec import compress, encode_json
from ...pipeline.committer import Committer
from ...pipeline.component import Exporter
from ...pipeline.settings import Settings
from .records import RecordFile

_ZSTD_START, _PROTOBUF_START = b"\x28\xb5\x2f\xfd", b"\x0a"


class FileSettings(Settings):
    path: Path
    format: Literal["json", "proto"] = "json"
    compression: Literal["zstd", "none"] = "none"
    append: bool = True
    """When off, the file is emptied at each start."""


class FileExporter(Exporter[FileSettings]):
    """Writes OTLP to a file, in the formats of the Collector's file exporter."""

    settings_type = FileSettings
    _committer: Committer[bytes] | None = None

    async def start(self) -> None:
        settings = self.settings
        frame_start = _ZSTD_START if settings.compression == "zstd" else None
        if frame_start is None and settings.format == "proto":
            frame_start = _PROTOBUF_START
        self._file = RecordFile(settings.path.expanduser(), frame_start, settings.append)
        self._committer = Committer("file", self._file.write)

    async def export(self, batch: Batch) -> None:
        assert self._committer
        if batch.size:
            record = encode_json(batch.request) if self.settings.format == "json" else batch.wire
            await self._committer.commit(compress(self.settings.compression, record))

    async def stop(self) -> None:
        if self._committer:
            await self._committer.close(self._file.close)
