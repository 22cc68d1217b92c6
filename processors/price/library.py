"""Imports genai-prices without its updater, whose HTTP client takes twice as long to import as the prices do."""

import sys
from importlib.util import find_spec, module_from_spec
from typing import Any

_PACKAGE = "genai_prices"


def defer_front_module() -> None:
    """Lets the package's modules be imported alone. Its `__init__` runs if anyone asks for a name that it defines."""
    if _PACKAGE in sys.modules or not (spec := find_spec(_PACKAGE)) or not (loader := spec.loader):
        return
    package = module_from_spec(spec)

    def finish(name: str) -> Any:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = finish
    sys.modules.setdefault(_PACKAGE, package)
