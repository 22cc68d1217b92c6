"""The exporter that stores runs in PostgreSQL, which several machines can share."""

from pydantic import SecretStr, field_validator

from capybara_collector.exporters.base.store_exporter import StoreExporter, StoreSettings
from capybara_collector.pipeline.storage.location import Dsn


class PostgresSettings(StoreSettings):
    """The settings of the `postgres` exporter."""

    dsn: SecretStr
    """The database, as a postgresql:// URL or libpq's key=value pairs. The commands fill in $CAPYBARA_DB."""

    def store_location(self) -> Dsn:
        return Dsn(self.dsn.get_secret_value())

    @field_validator("dsn")
    @classmethod
    def _is_well_formed(cls, dsn: SecretStr) -> SecretStr:
        Dsn(dsn.get_secret_value())
        return dsn


class PostgresExporter(StoreExporter[PostgresSettings]):
    """Stores runs and findings in PostgreSQL, which many workers can write at once."""

    settings_type = PostgresSettings
