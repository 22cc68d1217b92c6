"""Finds and erases runs in one state folder, whose lock the caller holds."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from capybara_collector.pipeline.component import Component
from capybara_collector.pipeline.discovery import Group, installed
from capybara_collector.pipeline.erasure.blocklist import Blocklist
from capybara_collector.pipeline.erasure.contracts import Erasure, ErasureLog, KeptRuns, Wanted
from capybara_collector.pipeline.erasure.layout import FOLDER, Layout
from capybara_collector.pipeline.erasure.queues import Normaliser, QueuedRuns, queued_runs_in
from capybara_collector.pipeline.erasure.requests import Answer, Request
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.sending.exporter import QueuedExporter

_GROUPS: Mapping[str, Group] = {"processor": "processors", "exporter": "exporters"}  # in the order that data flows
_JOURNAL = ".journal"  # ends the name of a folder that holds only hashes and times
_EVER = 2**63 - 1

_Open = Callable[[], AbstractAsyncContextManager[KeptRuns | None]]


def blocklist_of(root: Path) -> Blocklist:
    return Blocklist(root / FOLDER / "blocklist")


class FolderEraser:
    """It goes through the `running` components, upstream first, and opens the files of all others itself."""

    def __init__(
        self,
        layout: Layout,
        blocklist: Blocklist,
        logs: Sequence[ErasureLog],
        normaliser: Normaliser,
        running: Sequence[Component[Any]] = (),
        others: Mapping[str, _Open] | None = None,
    ) -> None:
        """`others` opens files that are in no component's folder, by their names."""
        self._layout, self._blocklist, self._logs, self._normaliser = layout, blocklist, logs, normaliser
        self._running, self._others = running, others or {}

    async def answer(self, request: Request) -> Answer:
        if request.wanted:
            return await self._find(request.wanted)
        self._blocklist.add(request.traces)
        try:
            # All that were ever erased, so that asking again finishes what was interrupted.
            return Answer(pending=await self.catch_up(_EVER, Erasure(self._blocklist.traces)) or [])
        except CapybaraError as error:
            return Answer(pending=[str(error)])

    async def catch_up(self, pruned_before: int = _EVER, asked: Erasure | None = None) -> list[str] | None:
        """Erase what was `asked` and what the stores have deleted. Returns what failed, or None if there was none."""
        follower = self._layout.follower
        unread = [(log, news) for log in self._logs if (news := await log.unread(follower, pruned_before))]
        erasures = [news.erasure for _, news in unread] + ([asked] if asked else [])
        if not erasures:
            return None
        erasure = Erasure(*(frozenset().union(*parts) for parts in zip(*erasures, strict=True)))
        pending = await self._block(erasure.erased) if erasure.erased else []
        pending += await self._each(lambda kept: kept.erase(erasure))
        for log, news in () if pending else unread:
            await log.acknowledge(follower, news.last)
        return pending

    async def _find(self, wanted: Wanted) -> Answer:
        answer = Answer()

        async def find(kept: KeptRuns) -> None:
            answer.matches |= await kept.find(wanted)

        answer.pending = await self._each(find)
        return answer

    async def _block(self, traces: frozenset[str]) -> list[str]:
        self._blocklist.add(traces)
        try:
            await self._blocklist.wait_for_admitted()
            for log in self._logs:
                await log.erase(sorted(traces))
            self._blocklist.save()
        except (CapybaraError, OSError) as error:
            return [f"{self._layout.root}: {error}"]
        return []

    async def _each(self, work: Callable[[KeptRuns], Awaitable[None]]) -> list[str]:
        """One that fails does not stop the rest."""
        failures = []
        for name, open_kept in self._places():
            try:
                async with open_kept() as kept:
                    if kept:
                        await work(kept)
            except (CapybaraError, OSError) as error:
                failures.append(f"{name}: {error}")
        return failures

    def _places(self) -> Iterable[tuple[str, _Open]]:
        root = Path(self._layout.root)
        in_use: set[Path] = set()
        for component in self._running:
            name = component.context.state_name
            if kept := component.kept_runs:
                in_use.add(root / quote(name, safe=""))
                yield name, partial(nullcontext, kept)
            if isinstance(component, QueuedExporter) and (queue := component.queue):
                in_use.add(queue.folder.resolve())
                yield name, partial(nullcontext, QueuedRuns(queue, component.rewrite, self._normaliser))
        locked = {root, *(folder.parent for folder in in_use)}
        for home in (root, *map(Path, self._layout.queue_dirs)):
            for role in _GROUPS:
                for folder in sorted({*home.glob(f"{role}.*/")} - in_use):
                    yield str(folder), partial(self._open, folder, must_lock=home not in locked)
        yield from self._others.items()

    def _open(self, folder: Path, must_lock: bool) -> AbstractAsyncContextManager[KeptRuns | None]:
        """A folder is named ROLE.TYPE, then /NAME if its component has one, and @PIPELINE for some processors."""
        name = unquote(folder.name)
        role, _, id = name.partition(".")
        point = installed(_GROUPS[role]).get(id.partition("@")[0].partition("/")[0])
        if not point or name.endswith(_JOURNAL):
            return nullcontext()
        type_: type[Component[Any]] = point.load()
        if issubclass(type_, QueuedExporter):
            return queued_runs_in(folder, self._normaliser, must_lock)
        output = self._layout.outputs.get(name)
        return type_.kept_runs_in(folder, Path(output) if output else None)
