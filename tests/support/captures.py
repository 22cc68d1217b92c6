"""Recorded traffic of real instrumentation libraries, run against a scripted model API.

`data/captures.tar.xz` holds `<source>/<scenario>/`: one run's OTLP/HTTP bodies in arrival order, and a `truth.json`
written from the script rather than from the spans. Its `not_recorded` lists the keys that the bytes cannot give.
The keys in the `secret` scenarios are fake, and each `canaries` word marks one piece of content.
"""

import json
import tarfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.codec import decode_json, decode_protobuf


class Capture(NamedTuple):
    name: str
    truth: dict
    bodies: dict  # by file name, such as 001.traces.pb

    def __repr__(self):
        return self.name

    def requests(self):
        return [
            (decode_json if name.endswith(".json") else decode_protobuf)(DataType(name.split(".")[1]), body)
            for name, body in self.bodies.items()
        ]


@cache
def captures():
    folders = defaultdict(dict)
    with tarfile.open(Path(__file__).parents[1] / "data/captures.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            folder, _, name = member.name.rpartition("/")
            folders[folder][name] = archive.extractfile(member).read()
    return [Capture(name, json.loads(files.pop("truth.json")), files) for name, files in folders.items()]
