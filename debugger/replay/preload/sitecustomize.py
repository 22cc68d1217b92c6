"""Python runs this as a replayed program starts. It may import only the standard library, of any Python 3.

It sends model calls whose base URL is set in code to the replay, and lets the SDK serve the tools of frameworks.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import re
import sys
from contextlib import suppress
from typing import Any

_URL = os.environ.get("CAPYBARA_REPLAY_URL", "")
_NAMES_MODEL_IN_PATH = re.compile(
    r":(streamG|g)enerateContent$|:(embedContent|batchEmbedContents)$|/chat/completions$|/deployments/[^/]+/embeddings$"
)
_NAMES_MODEL_IN_BODY = re.compile(r"/(responses|messages|embeddings)$")


def _reroute(request: Any) -> None:
    url, path = str(request.url), request.url.path
    if request.method != "POST" or url.startswith(_URL):
        return
    if _NAMES_MODEL_IN_PATH.search(path) or (_NAMES_MODEL_IN_BODY.search(path) and b'"model"' in _body(request)):
        request.headers["x-capybara-url"] = url
        request.url = type(request.url)(f"{_URL}/rerouted{request.url.raw_path.decode()}")


def _body(request: Any) -> Any:
    with suppress(Exception):  # an upload that has not been read
        return request.content
    return b""


def _patch_httpx(module: Any) -> None:
    send, send_async = module.Client.send, module.AsyncClient.send

    @functools.wraps(send)
    def rerouted(self: Any, request: Any, **options: Any) -> Any:
        _reroute(request)
        return send(self, request, **options)

    @functools.wraps(send_async)
    async def rerouted_async(self: Any, request: Any, **options: Any) -> Any:
        _reroute(request)
        return await send_async(self, request, **options)

    module.Client.send, module.AsyncClient.send = rerouted, rerouted_async


def _serve_tools(module: Any) -> None:
    importlib.import_module("capybara.tracing.frameworks").serve(module.__name__)


_PATCHES = {
    **dict.fromkeys(("httpx", "httpx2"), _patch_httpx),
    **dict.fromkeys(("langchain_core", "agents", "pydantic_ai", "crewai"), _serve_tools),
}


class _PatchOnImport:
    """An import hook that patches a package once it has been loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _PATCHES:
            return None
        patch = _PATCHES.pop(name)  # so that the search below passes this finder by
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            _PATCHES[name] = patch
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            load = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                load(module)
                with suppress(Exception):  # With no SDK no tool is announced, so the replay refuses to run it.
                    patch(module)

            vars(spec.loader)["exec_module"] = exec_module
        return spec


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != here])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if _URL:
    sys.meta_path.insert(0, _PatchOnImport())
_run_hidden_sitecustomize()
