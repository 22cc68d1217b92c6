"""`capybara demo`."""

import asyncio
import gzip
import shlex
from dataclasses import replace
from pathlib import Path

import typer

from ...pipeline.batch import Batch, DataType
from ...pipeline.codec import decode_protobuf
from ...pipeline.logs import log_to_stderr
from ...store.reader import RunFilter, read_store
from .. import render
from ..options import Options, options
from ..pipelines.borrowed import borrowed
from .runs import runs
from .show import show
from .view import browse, has_terminal

_STORE = Path("capybara-demo.db")
# Each is one run of a real instrumentation library against a scripted model. The key in one is fake.
_RECORDINGS = Path(__file__).with_name("recordings")


def demo(ctx: typer.Context) -> None:
    """Send a few recorded runs through the pipeline, and browse what it finds.

    Needs no key and no network. The runs go to capybara-demo.db, unless -db names another store.
    Without a terminal it prints them.
    """
    log_to_stderr()
    store = options(ctx).db or _STORE
    ctx.obj = replace(options(ctx), db=store)
    asyncio.run(_send(ctx.obj))

    with read_store(store) as reader:
        invented = next((run.trace for run in reader.runs(RunFilter(finding="improvised"), 1)), None)
    if has_terminal():
        browse(store, invented, options(ctx))
    else:
        runs(ctx)
        if invented:
            render.print_lines(["", "In this one a tool failed, and the model made up a figure:", ""])
            show(ctx, invented)
    render.remark(f"\nLook further with: capybara -db {shlex.quote(str(store))} findings")


async def _send(chosen: Options) -> None:
    async with borrowed(chosen) as consume:
        for path in sorted(_RECORDINGS.glob("*.pb.gz")):
            request = decode_protobuf(DataType.TRACES, gzip.decompress(path.read_bytes()))
            await consume(Batch(DataType.TRACES, request, "demo"))
