"""The settings of the `sqlite` exporter."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from ...pipeline.paths import UserPath
from ...pipeline.settings import Duration, Settings


class Retention(Settings):
    max_age: Annotated[Duration, Field(gt=0)] | None = None
    """Runs that ended longer ago, such as `30d`, are deleted."""
    max_size_mib: PositiveInt | None = None
    """Past this size, the oldest runs are deleted. It must be less than `max_disk_mib`."""


class SqliteSettings(Settings):
    path: UserPath = Path("capybara.db")
    """The store's file, made with its folder if need be. Where it is not given, `$CAPYBARA_DB` comes first."""
    max_disk_mib: PositiveInt = 65536
    """Past this size, senders are asked to retry."""
    retention: Retention = Retention()
    """Deletes old runs. Without it, all are kept."""

    def store_path(self) -> Path:
        return self.path

    @model_validator(mode="after")
    def _deletes_before_it_refuses(self) -> Self:
        if (self.retention.max_size_mib or 0) >= self.max_disk_mib:
            raise ValueError(f"retention.max_size_mib must be less than max_disk_mib, which is {self.max_disk_mib}")
        return self
