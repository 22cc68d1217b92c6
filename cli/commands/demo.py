"""`capybara demo`: loads bundled example runs and shows their findings."""

import asyncio
import gzip
import shlex
from dataclasses import replace
from pathlib import Path

import typer

from capybara_collector.cli import render
from capybara_collector.cli.interface import browse, has_terminal
from capybara_collector.cli.options import Options, options
from capybara_collector.cli.pipelines.one_shot import one_shot_pipeline
from capybara_collector.cli.render.run_report import print_run
from capybara_collector.cli.render.run_table import print_runs
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.codec import decode_protobuf
from capybara_collector.pipeline.telemetry.logs import log_to_stderr
from capybara_collector.store.reader import RunFilter, read_store

_STORE = Path("capybara-demo.db")
# Each is one run of a real instrumentation library against a scripted model. The key in one is fake.
_RECORDINGS = Path(__file__).with_name("recordings")


def demo(ctx: typer.Context) -> None:
    """Load a few example runs and browse their findings.

    Needs no API key or network. The runs are stored in capybara-demo.db, unless -db names another store. Without a
    terminal, it prints them instead.
    """
    log_to_stderr()
    store = options(ctx).db or _STORE
    chosen = replace(options(ctx), db=store)
    asyncio.run(_send(chosen))

    with read_store(store) as reader:
        invented = next(iter(reader.runs(RunFilter(finding="improvised"), 1)), None)
        if not has_terminal():
            print_runs(reader, RunFilter(hide_muted=True), None, json=False)
            if invented:
                render.print_lines(["", "In this one a tool failed, and the model made up a figure:", ""])
                print_run(reader, invented, json=False)
    if has_terminal():
        browse(store, invented.trace if invented else None, chosen)
    render.remark(f"\nLook further with: capybara -db {shlex.quote(str(store))} findings")


async def _send(chosen: Options) -> None:
    async with one_shot_pipeline(chosen) as consume:
        for path in sorted(_RECORDINGS.glob("*.pb.gz")):
            request = decode_protobuf(DataType.TRACES, gzip.decompress(path.read_bytes()))
            await consume(Batch(DataType.TRACES, request, "demo"))
