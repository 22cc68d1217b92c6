"""Reads files into a one-shot pipeline for `capybara import`, and counts runs, spans and problems."""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from msgspec import Struct

from capybara_collector.cli import render
from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.one_shot import InProcessReceiver, one_shot_pipeline
from capybara_collector.cli.render.progress import show_status
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.codec import DecodeProblems
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.isolation import consume_isolating
from capybara_collector.pipeline.telemetry.logs import printable
from capybara_collector.processors.detect.run_state import FullError
from capybara_collector.receivers.files.batch_builder import BatchBuilder
from capybara_collector.receivers.files.deduplication import LineDeduplicator
from capybara_collector.receivers.files.globbing import Glob, is_store_file
from capybara_collector.receivers.files.in_flight import InFlight
from capybara_collector.receivers.files.reading import FileReader, UnknownFormatError, expected
from capybara_collector.receivers.files.records import BUFFER, Stream
from capybara_collector.receivers.files.registry import main_file
from capybara_collector.report.units import plural
from capybara_collector.store.retention.erasure_log import erased_in

_STDIN = "-"
_FULL_SECONDS = 1.0
_PROBLEMS_LISTED = 100
_PROGRESS_SECONDS = 0.1


class Problem(Struct):
    """A file or line that could not be imported."""

    file: str
    line: int | None
    message: str


class Summary(Struct):
    """The result of an import, as `import --json` prints it."""

    store: str = ""
    files: int = 0
    runs: int = 0
    erased_runs: int = 0  # left out, because `prune` erased them
    spans: int = 0
    skipped: list[str] = []
    problem_count: int = 0
    problems: list[Problem] = []  # only the first _PROBLEMS_LISTED


class _Source(NamedTuple):
    name: str
    size: int
    is_named: bool  # rather than found in a folder, where other files are to be expected


class Importer:
    """Imports files, folders and globs. It shows progress, prints each problem, and fills in `summary`."""

    def __init__(self) -> None:
        self.summary = Summary()
        self._builder = BatchBuilder()
        self._in_flight = InFlight()
        self._rejected = DecodeProblems()
        self._shown = time.monotonic()
        self._bytes_done = self._bytes_in_all = 0

    async def run(self, paths: list[str], options: Options, config: str | None) -> None:
        found = (source._replace(name=main_file(source.name)) for path in paths for source in self._sources(path))
        sources = list({os.path.realpath(source.name): source for source in found}.values())
        if not sources:
            raise CapybaraError("nothing to import")
        self._bytes_in_all = sum(source.size for source in sources)
        try:
            async with one_shot_pipeline(options, config) as in_process, self._in_flight:
                with closing(LineDeduplicator(in_process.context.state)) as deduplicator:
                    await self._import(sources, in_process, deduplicator)
        finally:
            show_status("")
        if self._rejected.rejected:
            self._report(" ".join(paths), 0, self._rejected.message)
        erased = {trace for store in in_process.stores for trace in erased_in(store, in_process.traces)}
        self.summary.runs, self.summary.erased_runs = len(in_process.traces - erased - {""}), len(erased)
        if erased:
            render.remark(f"Left out {plural(len(erased), 'run')} that `capybara prune` erased.")
        self.summary.store = ", ".join(
            _printable_path(os.path.relpath(store)) if isinstance(store, Path) else str(store)
            for store in in_process.stores
        )
        if self.summary.skipped and not self.summary.files:
            self._report(" ".join(paths), 0, f"no file of a known format. {expected()}")

    def _sources(self, path: str) -> Iterator[_Source]:
        whole = Path(path).expanduser()
        if path == _STDIN or (whole.exists() and not whole.is_dir()):
            yield _Source(path if path == _STDIN else str(whole), 0 if path == _STDIN else whole.stat().st_size, True)
            return
        is_folder = whole.is_dir()
        if not (matches := sorted(map(Path, Glob.parse(path).matches()), key=lambda match: match.parts)):
            self._report(path, 0, "no files in this folder" if is_folder else "no such file")
        for match in matches:
            if match.is_file():
                yield _Source(str(match), match.stat().st_size, is_named=not is_folder)
            elif not is_folder and match.is_dir() and any(match.iterdir()):
                yield from self._sources(str(match))

    async def _import(
        self, sources: list[_Source], in_process: InProcessReceiver, deduplicator: LineDeduplicator
    ) -> None:
        for source in sources:
            if is_store_file(source.name, in_process.stores):
                if source.is_named:
                    self._report(source.name, 0, "this is part of the store that is being written")
                continue
            for position in self._read(source, deduplicator):
                await self._send(in_process, deduplicator)
                self._progress(self._bytes_done + position)
            self._bytes_done += source.size
        await self._send(in_process, deduplicator)
        show_status("Judging the last runs")

    def _read(self, source: _Source, deduplicator: LineDeduplicator) -> Iterator[int]:
        """Read a file into the batch builder. Yields the position in the file each time the builder is full."""
        path = None if source.name == _STDIN else Path(source.name)
        report = partial(self._report, source.name if path else "stdin")
        try:
            with cast(Stream, open(path or 0, "rb", BUFFER, closefd=bool(path))) as stream:
                for _ in FileReader(path, self._builder, report, deduplicator).read(stream, finished=True):
                    yield stream.tell() if source.size else 0
            self.summary.files += 1
        except OSError as error:
            report(0, f"cannot be read: {error.strerror}")
        except UnknownFormatError as error:
            if source.is_named:
                report(0, str(error))
            else:
                self.summary.skipped.append(_printable_path(source.name))
        if self._builder.is_full:
            yield source.size

    async def _send(self, in_process: InProcessReceiver, deduplicator: LineDeduplicator) -> None:
        deduplicator.save()
        for batch in self._builder.take():
            self.summary.spans += batch.size if batch.data_type is DataType.TRACES else 0
            await self._in_flight.start(_send_when_there_is_room(in_process, batch, self._rejected))

    def _report(self, name: str, line: int, message: str) -> None:
        self.summary.problem_count += 1
        show_status("")
        if self.summary.problem_count <= _PROBLEMS_LISTED:
            self.summary.problems.append(Problem(_printable_path(name), line or None, message))
        print(printable(f"{name}:{line}: {message}" if line else f"{name}: {message}"), file=sys.stderr)

    def _progress(self, done: int) -> None:
        if time.monotonic() - self._shown >= _PROGRESS_SECONDS:
            self._shown = time.monotonic()
            share = f", {min(done / self._bytes_in_all, 1):.0%}" if self._bytes_in_all else ""
            show_status(f"Importing: {plural(self.summary.spans, 'span')}{share}")


async def _send_when_there_is_room(in_process: InProcessReceiver, batch: Batch, rejected: DecodeProblems) -> None:
    """Send a batch, retrying while `detect` is full: files can open runs faster than it closes them."""
    while True:
        try:
            return await consume_isolating(in_process, batch, rejected)
        except FullError:
            await asyncio.sleep(_FULL_SECONDS)


def _printable_path(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
