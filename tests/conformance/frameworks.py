"""The frameworks in `frameworks.toml`, and their recordings."""

import json
import lzma
import re
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tests.conformance.scenarios import SCENARIOS

HERE = Path(__file__).parent
_TABLE = tomllib.loads((HERE / "frameworks.toml").read_text("utf-8"))
COMMON = _TABLE.pop("common")  # by language: the packages and lines that set up OpenTelemetry itself
_IDS_AND_TIMES = re.compile(r'"(\w+Id|\w*[tT]imeUnixNano)": "\w*"')


@dataclass
class Framework:
    """One way of tracing an agent. `frameworks.toml` describes the fields."""

    name: str
    title: str
    packages: list
    app: str
    apis: list
    setup: str = ""
    env: dict = field(default_factory=dict)
    own_provider: bool = False
    streams: bool = True
    features: bool = True
    model_spans: bool = True
    fault: dict = field(default_factory=lambda: {"scenarios": [], "facts": [], "why": ""})

    @property
    def language(self):
        return "node" if self.app.endswith(".mjs") else "python"

    @property
    def scenarios(self):
        return [
            each
            for each in SCENARIOS.values()
            if each.bill.api in self.apis and (self.streams or not each.streams) and (self.features or each.uses_tools)
        ]

    @property
    def path(self):
        return HERE / "recordings" / f"{self.name}.json.xz"

    @cached_property
    def recording(self):
        """`versions` by package, and `runs` by scenario: the number of `calls` served, and the OTLP `requests`."""
        return json.loads(lzma.decompress(self.path.read_bytes()))

    def holds(self, scenario, pattern):
        """Whether the library recorded a value anywhere in that scenario's traces, in whatever form."""
        text = _IDS_AND_TIMES.sub("", json.dumps(self.recording["runs"][scenario.name]["requests"]))
        return re.search(rf"(?<![0-9a-f.-])({pattern})(?![0-9a-f])", text) is not None


FRAMEWORKS = {name: Framework(name, **fields) for name, fields in _TABLE.items()}
