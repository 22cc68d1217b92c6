"""The exporter that stores runs in a SQLite file."""

from pathlib import Path
from typing import Self

from pydantic import PositiveInt, field_validator, model_validator

from capybara_collector.exporters.base.store_exporter import StoreExporter, StoreSettings
from capybara_collector.pipeline.paths import UserPath
from capybara_collector.store.location import names_a_server


class SqliteSettings(StoreSettings):
    """The settings of the `sqlite` exporter."""

    path: UserPath = Path("capybara.db")
    """The store's file. Where it is not given, the commands fill in $CAPYBARA_DB."""
    max_disk_mib: PositiveInt = 65536
    """Past this size, senders are asked to retry."""

    def store_location(self) -> Path:
        return self.path

    def max_bytes(self) -> int:
        return self.max_disk_mib * 2**20

    @field_validator("path", mode="before")
    @classmethod
    def _is_a_file(cls, path: object) -> object:
        if isinstance(path, str) and names_a_server(path):
            raise ValueError("expected a file; for a database on a server, use the postgres exporter")
        return path

    @model_validator(mode="after")
    def _deletes_before_it_refuses(self) -> Self:
        if (self.retention.max_size_mib or 0) >= self.max_disk_mib:
            raise ValueError(f"retention.max_size_mib must be less than max_disk_mib, which is {self.max_disk_mib}")
        return self


class SqliteExporter(StoreExporter[SqliteSettings]):
    """Stores runs and findings in a SQLite file, for the commands and viewers to read."""

    settings_type = SqliteSettings
