"""The files that users keep in their configuration folder."""

import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from capybara_collector.pipeline.errors import CapybaraError


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "capybara"


def read_json(path: Path) -> Any:
    """An empty file is an empty object. Raises CapybaraError, naming the file and line."""
    return _read(path, "JSON", lambda text: json.loads(text) if text.strip() else {})


def read_text(path: Path) -> str:
    """Raises CapybaraError, naming the file and line."""
    return str(_read(path, "text", str))


def read_toml(path: Path) -> dict[str, Any]:
    """Raises CapybaraError, naming the file and line."""
    return dict(_read(path, "TOML", tomllib.loads))


def _read(path: Path, language: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CapybaraError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CapybaraError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise CapybaraError(f"{path}:{error.lineno}: not valid JSON: {error.msg} (column {error.colno})") from None
    except ValueError as error:
        raise CapybaraError(f"{path}: not valid {language}: {error}") from None
    except RecursionError:
        raise CapybaraError(f"{path}: the {language} is nested too deeply") from None
