"""`capybara import`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..receivers.files.outbox import Outbox
from ..receivers.files.reading import FileReader
from .borrowed import borrowed
from .options import ConfigOption, Options, options


def import_(ctx: typer.Context, paths: Annotated[list[Path], typer.Argument()], config: ConfigOption = None) -> None:
    """Read trace files into the store."""
    if not asyncio.run(_import(paths, options(ctx), config)):
        raise typer.Exit(2)


async def _import(paths: list[Path], shared: Options, config: str | None) -> bool:
    outbox, problems = Outbox(), []
    async with borrowed(shared, config) as consume:
        for path in [f for p in paths for f in (sorted(p.rglob('*.jsonl')) if p.is_dir() else [p])]:
            reader = FileReader(path, outbox, lambda line, why, path=path: problems.append(f"{path}:{line}: {why}"))
            with path.open("rb") as stream:
                for _ in reader.read(stream, finished=True):
                    for batch in outbox.take():
                        await consume(batch)
        for batch in outbox.take():
            await consume(batch)
    sys.stderr.writelines(f"{problem}\n" for problem in problems)
    return not problems
