"""The replay (`r`), edit (`e`) and export (`t`) actions of the main screen."""

import asyncio
import os
from collections.abc import Hashable, Iterator
from functools import partial
from pathlib import Path

from textual.widget import Widget

from capybara_collector.debugger.case_files import TESTS_FOLDER, Launch, case_files, short_name
from capybara_collector.debugger.cases import case_of
from capybara_collector.debugger.recording import Recording, ToolUse
from capybara_collector.debugger.replay.consent import WARNING, to_confirm
from capybara_collector.debugger.replay.player import Edit, Mode
from capybara_collector.debugger.replay.report import Replay, cautions
from capybara_collector.debugger.sessions import record_run
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.private_files import write_files
from capybara_collector.pipeline.telemetry.logs import printable
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.viewer.tui.browser.compare_actions import CompareActions
from capybara_collector.viewer.tui.open_run import identity, row_of
from capybara_collector.viewer.tui.pages.entries import BLANK, Entry
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.screens.dialog import Dialog
from capybara_collector.viewer.tui.screens.editor import Editor
from capybara_collector.viewer.tui.screens.replay import Replayer, ReplayScreen
from capybara_collector.viewer.tui.status import StatusMessage

_LONGEST_EDIT = 100_000  # characters


class ReplayActions:
    """Replays or exports a run, once the user has confirmed the command recorded in its trace.

    A `call` argument is the `identity` of the selected tool call, if any.
    """

    def __init__(self, owner: Widget, worker: QueryWorker, compare: CompareActions, replayer: Replayer | None) -> None:
        self._owner, self._worker, self._compare, self._replayer = owner, worker, compare, replayer
        self._edits: dict[Hashable, str] = {}  # by trace and call

    async def replay(self, key: int, call: Hashable, edit_first: bool = False) -> None:
        app = self._owner.app
        if not self._replayer:
            raise CapybaraError("This interface was opened with no way to run a replay.")
        if edit_first and not call:
            raise CapybaraError("Select a tool call first: e edits what it returned.")
        recording, use = await self._worker.read(partial(_recorded, key, call))
        by_hand = f"capybara replay {recording.trace[:8]}"
        by_hand += f" --span {safe(use.spans[0])} --output FILE" if edit_first and use else ""
        if not recording.command:
            raise CapybaraError(f"This run has no recorded command. Give the agent's own: {by_hand} -- COMMAND")
        edited = self._edits.get((recording.trace, call))
        if edit_first and use:
            if len(text := (use.result or "") if edited is None else edited) > _LONGEST_EDIT:
                raise CapybaraError(f"This result is too long to edit here. Put the new one in a file: {by_hand}")
            if (edited := await app.push_screen_wait(Editor(use, text))) is None:
                return
            self._edits[recording.trace, call] = edited
        mode = Mode(edit := Edit(use, edited) if use and edited is not None else None)
        facts = [_fact("Edited", f"{safe(edit.use.tool, 60)} returns {safe(edit.output, 60)}")] if edit else []
        warnings = list(map(safe, cautions(recording, mode, os.environ)))
        if not await app.push_screen_wait(Dialog("replay", _confirmation(recording, facts, warnings), "Run it?")):
            return
        result = await app.push_screen_wait(ReplayScreen(self._replayer, recording, mode))
        if result and (new := result.trace):
            self._compare.open(lambda reader: (row_of(reader, key), reader.resolve(new)), tuple(_remarks(result)))

    async def export(self, key: int) -> None:
        def prepare(reader: LiveReader) -> tuple[Recording, list[str], dict[Path, bytes]]:
            row, (recording, _) = row_of(reader, key), _recorded(key, None, reader)
            case = case_of(reader, [row], recording)
            launch = Launch(recording.command, Path(recording.cwd), confirmed=True)  # or else nothing is written
            return recording, case.fail_on, case_files(short_name(reader, row), case, launch, TESTS_FOLDER)

        recording, fail_on, files = await self._worker.read(prepare)
        test = next(iter(files))
        facts = [_fact("Fails on", safe(", ".join(fail_on))), _fact("File", str(test))]
        warnings = ["That file exists, and will be replaced."] * test.exists()
        if not recording.command:
            warnings.append("This run has no recorded command. The test fails until you fill in its COMMAND.")
        entries = _confirmation(recording, facts, warnings)
        question = "Write a test that runs it?" if recording.command else "Write the test?"
        if not await self._owner.app.push_screen_wait(Dialog("pytest case", entries, question)):
            return
        await asyncio.to_thread(write_files, files)
        self._owner.post_message(StatusMessage("notice", f"Wrote {test.resolve()}, and its data beside it."))


def _recorded(key: int, call: Hashable, reader: LiveReader) -> tuple[Recording, ToolUse | None]:
    recording, stored = record_run(reader, row_of(reader, key)), reader.load(key)
    to_confirm(recording)  # refused before anything is asked of the user
    chosen = next((each for each in stored.run.tool_calls if identity(each) == call), None)
    uses = (use for use in recording.tools if chosen and (use.tool, use.call_id) == (chosen.tool, chosen.call_id))
    return recording, next((use for use in uses if chosen and (chosen.step.span in use.spans or use.is_history)), None)


def _fact(name: str, text: str, style: str = "") -> Entry:
    return Entry([(f"{name:10}", "dim")], text, style, open=True)


def _confirmation(recording: Recording, facts: list[Entry], warnings: list[str]) -> Iterator[Entry]:
    if recording.command:
        line, folder = to_confirm(recording)
        yield _fact("Command", line, "bold")
        yield _fact("Folder", folder or printable(str(Path.cwd())), "bold")
    flagged = [Entry([("! ", "bold warning")], each, "warning") for each in warnings]
    yield from (*facts, BLANK, *flagged, *[BLANK] * bool(flagged))
    if recording.command:
        yield Entry(text=WARNING, style="dim")


def _remarks(result: Replay) -> Iterator[str]:
    yield f"A replay: {plural(result.recorded_turns, 'model call')} from the recording, {result.live_turns:,} live."
    if result.real_tools:
        yield f"Left to run for real: {', '.join(result.real_tools)}."
    if result.swapped_tools:
        yield f"The model read the recorded or edited result of {', '.join(result.swapped_tools)}, not its real one."
