"""The process's own log: one line an event, on stderr."""

import logging
import time

REPEAT_SECONDS = 10.0
BURST = 10


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that it can neither forge a line nor drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _Repeats(logging.Filter):
    """Lets each logging call through BURST times in REPEAT_SECONDS, then says how many it held back."""

    def __init__(self) -> None:
        super().__init__()
        # By place in the source, not by text: there are only so many places.
        self._windows: dict[tuple[str, str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        key = (record.name, record.pathname, record.lineno)
        start, count = self._windows.get(key, (record.created, 0))
        if not 0 <= record.created - start < REPEAT_SECONDS:
            record.held_back = max(count - BURST, 0)
            start, count = record.created, 0
        self._windows[key] = (start, count + 1)
        return count < BURST


class _Line(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()
        if record.exc_info and record.exc_info[0]:
            text += f" ({record.exc_info[0].__name__})"  # The error's own message may quote trace content.
        if held_back := getattr(record, "held_back", 0):
            text += f" ({held_back} more like this were not shown)"
        when = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(record.created))
        return printable(f"{when} {record.levelname.lower():7} {record.name.removeprefix('capybara.')}: {text}")


def log_to_stderr(level: int = logging.INFO) -> None:
    """Our own messages from `level` up, and libraries' from warnings up."""
    handler = logging.StreamHandler()
    handler.addFilter(_Repeats())
    handler.setFormatter(_Line())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("capybara").setLevel(level)
