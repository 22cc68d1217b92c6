"""A third party's components, found by entry point like any other."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any, Literal

from pydantic import SecretStr

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.component import Exporter, Processor, Receiver
from capybara_collector.pipeline.settings import Duration, Settings

ENTRY_POINTS = """
[capybara.receivers]
quiet = tests.support.plugin:Quiet
[capybara.processors]
explain = tests.support.plugin:Explain
judge = tests.support.plugin:Judge
censor = tests.support.plugin:Censor
spool = tests.support.plugin:Spool
broken = tests.no_such_module:Broken
[capybara.exporters]
vault = tests.support.plugin:Vault
"""


def install(folder):
    """Makes `folder` hold the plugin's metadata. Returns the environment in which a command finds it."""
    metadata = folder / "capybara_plugin-1.0.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: capybara-plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    return {"PYTHONPATH": f"{folder}{os.pathsep}{Path(__file__).parents[2]}"}


class QuietSettings(Settings):
    hang: Literal["never", "start", "drain"] = "never"


class Quiet(Receiver):
    """Receives nothing."""

    settings_type = QuietSettings

    async def start(self):
        if self.settings.hang == "start":
            self.log.info("starting")
            await asyncio.Event().wait()

    async def drain(self):
        self.log.info("draining")
        if self.settings.hang == "drain":
            time.sleep(600)

    async def stop(self):
        self.log.info("stopped")


class Step(Processor):
    async def process(self, batch):
        return batch


class Explain(Step):
    gives_meaning = True


class Judge(Step):
    needs_meaning = True
    data_types = frozenset({DataType.TRACES})


class Censor(Step):
    redacts = True


class Spool(Step):
    keeps_content_on_disk = True


class Route(Settings):
    target: str
    weight: int = 1


class VaultSettings(Settings):
    path: Path | None = None
    endpoint: str = "here"
    login: SecretStr | None = None
    headers: dict[str, str] = {}  # noqa: RUF012
    timeout: Duration = 5.0
    size: int = 1
    enabled: bool = False
    tags: tuple[str, ...] = ()
    routes: tuple[Route, ...] = ()
    fallback: Route | None = None
    anything: Any = None

    def store_location(self):
        return self.path


class Vault(Exporter):
    settings_type = VaultSettings

    async def export(self, batch):
        pass
