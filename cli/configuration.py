"""Finds the configuration that a command was given, and lays the command line's options over it."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import configs
from ..pipeline.config import Config, ConfigError, Document, check, read
from ..pipeline.config.document import suggest
from ..pipeline.config.planning import component_type
from .options import Options, default_store

log = logging.getLogger("capybara.config")


def load(source: str | None, options: Options) -> Config:
    """`source` is a path, `file:PATH` or a bundled configuration's name; None is the default pipeline."""
    document = read(_find("default" if source is None else source, bundled_only=source is None))
    _set_store(document, options.db)
    if options.otlp is not None:
        _move_http_listener(document, options.otlp)
    if options.no_content:
        _drop_content(document)
    try:
        return check(document, options.db or default_store())
    finally:
        for warning in document.warnings:
            log.warning(warning)


def _find(source: str, bundled_only: bool) -> Path:
    bundled = {path.stem: path for path in Path(configs.__file__).parent.glob("*.yaml")}
    path = Path(source.removeprefix("file:")).expanduser()
    if not bundled_only and path.exists() and not (path.is_dir() and source in bundled):
        return path
    if source in bundled:
        return bundled[source]
    if path.suffix or len(path.parts) > 1:
        hint = f"; for the bundled one, write -c {path.stem}" if path.stem in bundled else ""
        raise ConfigError(f"cannot read {path}: no such file{hint}")
    raise ConfigError(f"{source} is neither a file nor a bundled configuration{suggest(source, bundled)}")


def _block(parent: Any, key: str) -> dict[str, Any]:
    """A mapping to write into. Where the file has something else, the writing is lost and `check` says why."""
    if not isinstance(parent, dict):
        return {}
    if parent.get(key) is None:
        parent[key] = {}
    block = parent[key]
    return block if isinstance(block, dict) else {}


def _pipelines(document: Document) -> list[dict[str, Any]]:
    pipelines = _block(_block(document.data, "service"), "pipelines")
    return [_block(pipelines, id) for id in pipelines]


def _listed(pipeline: dict[str, Any], section: str) -> list[str]:
    ids = pipeline.get(section)
    return list(map(str, ids)) if isinstance(ids, list) else []


def _of_type(ids: Any, name: str) -> list[str]:
    return [id for id in ids if id.partition("/")[0] == name]


def _first_used(document: Document, section: str, name: str) -> list[str]:
    """The defined components of one type that pipelines use, in the order of their first use."""
    used = dict.fromkeys(id for pipeline in _pipelines(document) for id in _listed(pipeline, section))
    return [id for id in _of_type(used, name) if id in _block(document.data, section)]


def _set_store(document: Document, db: Path | None) -> None:
    exporters = _block(document.data, "exporters")
    for id in _of_type(exporters, "sqlite"):
        if _block(exporters, id).get("path") is None:
            _block(exporters, id)["path"] = str(default_store())
    if db:
        stores = _first_used(document, "exporters", "sqlite")
        if len(stores) > 1:
            document.complain(("exporters",), f"-db cannot tell which store to move: {' or '.join(stores)}")
        elif stores:
            _block(exporters, stores[0])["path"] = str(db)


def _move_http_listener(document: Document, address: str) -> None:
    receivers = _first_used(document, "receivers", "otlp")
    if len(receivers) != 1:
        document.complain(("receivers",), f"-otlp needs exactly one otlp receiver, and there are {len(receivers)}")
        return
    receiver = _block(_block(document.data, "receivers"), receivers[0])
    # Go's `:4318` means every interface. Here that has to be asked for by name.
    address = f"127.0.0.1:{port}" if (port := address.removeprefix(":")).isdigit() else address
    _block(_block(receiver, "protocols"), "http")["endpoint"] = address


def _drop_content(document: Document) -> None:
    processors = _block(document.data, "processors")
    for pipeline in _pipelines(document):
        ids = _listed(pipeline, "processors")
        if not _of_type(ids, "redact") and isinstance(pipeline.get("processors") or [], list):
            after = max((position for position, id in enumerate(ids, 1) if _gives_meaning(id)), default=0)
            pipeline["processors"] = [*ids[:after], "redact", *ids[after:]]
            processors.setdefault("redact", None)
    for id in _of_type(processors, "redact"):
        _block(processors, id)["content"] = "drop"


def _gives_meaning(id: str) -> bool:
    with suppress(ImportError, AttributeError):  # `check` reports these.
        return bool((processor := component_type("processors", id)) and processor.gives_meaning)
    return False
