"""Drives the terminal interface through Textual's pilot, and reads its screen as plain text."""

import asyncio
import os
import time
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path

from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.one_shot import one_shot_pipeline
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.viewer.tui.app import Viewer
from tests.support.otlp import traces
from tests.support.process import PATIENCE

SNAPSHOTS = Path(__file__).parents[1] / "viewer/snapshots"
SMALL, LARGE = (80, 24), (160, 45)
_WAITING = ("following", "asking", "replay")  # groups of workers that wait for the store, the user or a program


def in_a_loop(test):
    @wraps(test)
    def run(*args, **options):
        return asyncio.run(test(*args, **options))

    return run


async def fill(store, *spans, no_content=False, service="shop"):
    async with one_shot_pipeline(Options(store, no_content)) as consume:
        await consume(Batch(DataType.TRACES, traces(*spans, service=service), "otlp"))
    return store


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def ask(self, key, text):
        await self.press(key)
        self.app.focused.value = text
        await self.press("enter")

    async def sees(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.screen:
            assert time.monotonic() < deadline, f"no {text!r} in\n{self.screen}"
            await self.pilot.pause(0.02)
        await self.settle()

    async def refresh_from_store(self):
        await self.app.browser.run_list.refresh_from_store()
        await self.settle()

    async def settle(self):
        """Wait until the app is idle on two checks in a row, since one worker starts the next by a message."""
        quiet = 0
        while quiet < 2:
            await self.pilot.pause(0.002)
            busy = any(not each.is_finished and each.group not in _WAITING for each in self.app.workers)
            quiet = 0 if busy else quiet + 1

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()) + "\n"

    def pane(self, name):
        pane = self.app.screen.query_one(f"#{name}")
        return "\n".join(pane.render_line(y).text.rstrip() for y in range(pane.size.height))

    def selected(self, name):
        return " ".join(line for line in self.pane(name).splitlines() if line.startswith("▎"))

    def looks_like(self, name):
        """Compare the screen with its snapshot. UPDATE_SNAPSHOTS=1 rewrites the snapshot."""
        path = SNAPSHOTS / f"{name}.txt"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(self.screen, encoding="utf-8")
        assert self.screen == path.read_text(encoding="utf-8")


@asynccontextmanager
async def browsing(store, size=LARGE, **options):
    async with Viewer(store, **options).run_test(size=size) as pilot:
        user = User(pilot)
        while not (pilot.app.browser.runs.items or pilot.app.browser.has_class("empty")):
            await pilot.pause(0.002)
        await user.settle()
        yield user
