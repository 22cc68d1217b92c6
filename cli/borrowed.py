"""The default pipeline's processors and store, lent to a command that brings its own finite input."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from ..pipeline.batch import Batch, Consumer
from ..pipeline.component import Receiver
from ..pipeline.engine import Engine
from ..pipeline.plan import ComponentPlan, Plan
from ..pipeline.settings import Settings
from ..pipeline.state import State
from .configuration import load
from .options import Options

_INLET = ComponentPlan("inlet", Receiver, Settings())


@asynccontextmanager
async def borrowed(options: Options, config: str | None = None) -> AsyncIterator[Consumer]:
    """Leaving the block judges every run. It opens no port and keeps its state apart from a running pipeline's."""
    plan = load(config, options).plan
    pipelines = tuple(replace(pipeline, receivers=(_INLET,)) for pipeline in plan.pipelines)
    with tempfile.TemporaryDirectory(prefix="capybara-") as folder:
        state = State(Path(folder), key_dir=plan.state_dir)
        async with Engine(Plan(pipelines, state.root), state, drain_seconds=None) as engine:

            async def consume(batch: Batch) -> None:
                await engine.receivers[_INLET.id].consumers[batch.data_type](batch)

            yield consume
