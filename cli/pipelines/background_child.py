"""The process that `background` starts. It writes reports to its parent, one JSON list on a line."""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.configuration import load
from capybara_collector.cli.pipelines.headless import on_signal, run_plan
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.plan import ComponentPlan, Plan
from capybara_collector.pipeline.storage.state import State
from capybara_collector.pipeline.telemetry.logs import LineFormat, RepeatLimit
from capybara_collector.receivers.claude import ClaudeReceiver
from capybara_collector.receivers.otlp import Listener, OtlpReceiver
from capybara_collector.receivers.otlp.settings import ProtocolSettings
from capybara_collector.store.location import parse_location

_REMEDIES = {"HTTP": "-otlp PORT", "gRPC": "CAPYBARA_OTLP_GRPC=HOST:PORT"}


def report(kind: str, text: str = "", transport: str = "") -> None:
    with suppress(BrokenPipeError):  # The parent was killed, and the drain goes on.
        os.write(sys.stdout.fileno(), f"{json.dumps([kind, text, transport])}\n".encode())


class _ToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = json.loads(self.format(record))["msg"]
        if record.levelno >= logging.WARNING:
            report("warning", text)
        elif record.name == "capybara" and text == "ready":
            report("ready")
        elif record.name not in ("capybara", "capybara.receiver.otlp"):
            report("notice", text)


class _Otlp(OtlpReceiver):
    """A taken port costs only its own transport."""

    async def listen(self, protocol: str, settings: ProtocolSettings, listener: Listener) -> None:
        try:
            await super().listen(protocol, settings, listener)
        except CapybaraError as error:
            cause = str(error).partition(". Stop")[0]
            report("lost", f"{cause}. {_REMEDIES[protocol]} moves it.", protocol)
        else:
            report("listening", self.addresses[protocol.lower()], protocol)


class _Claude(ClaudeReceiver):
    async def start(self) -> None:
        await super().start()
        for folder in filter(Path.is_dir, self.settings.folders()):
            report("following", str(folder))


def _reporting(plan: Plan) -> Plan:
    kinds: dict[type, Any] = {OtlpReceiver: _Otlp, ClaudeReceiver: _Claude}

    def swapped(receiver: ComponentPlan[Any]) -> ComponentPlan[Any]:
        return replace(receiver, type=kinds.get(receiver.type, receiver.type))

    pipelines = (replace(each, receivers=tuple(map(swapped, each.receivers))) for each in plan.pipelines)
    return replace(plan, pipelines=tuple(pipelines))


def _is_held(state_dir: Path) -> bool:
    if not os.access(state_dir / "lock", os.W_OK):
        return False
    with closing(State(state_dir)) as state:
        try:
            state.folder("")
        except CapybaraError:
            return True
    return False


def _stop_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    on_signal(lambda _: os._exit(0))
    os.nice(5)  # Where cores are short, keys come first.
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    handler = _ToParent()
    handler.addFilter(RepeatLimit())
    handler.setFormatter(LineFormat(as_json=True))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("capybara").setLevel(logging.INFO)
    db, no_content, otlp = json.loads(sys.argv[1])
    try:
        plan = load(None, Options(db and parse_location(db, "-db"), no_content, otlp)).plan
        if _is_held(plan.state_dir):
            report("shared", "Another capybara is collecting into this store, so this one only views it.")
        else:
            asyncio.run(run_plan(_reporting(plan)))
    except (CapybaraError, OSError) as error:
        report("failed", str(error))


if __name__ == "__main__":
    main()
