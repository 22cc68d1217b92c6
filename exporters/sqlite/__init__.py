"""The exporter that fills the local store."""

from .exporter import SqliteExporter

__all__ = ["SqliteExporter"]
