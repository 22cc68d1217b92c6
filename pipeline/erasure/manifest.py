"""Records in the state folder where else a pipeline keeps runs, so that `prune` needs no configuration."""

import secrets
import socket
from contextlib import suppress
from pathlib import Path

import msgspec

from capybara_collector.pipeline.erasure.contracts import Subscriber
from capybara_collector.pipeline.plan import Plan
from capybara_collector.pipeline.storage.private_files import write_whole

FOLDER = "erasure"  # in the state folder
_FILE = "layout.json"


class Manifest(msgspec.Struct):
    """Lists a pipeline's queue directories, rendered outputs and destinations.

    Paths are absolute, and components are named as their folders are.
    """

    root: str  # the state folder
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))  # stays when the folder is moved
    queue_dirs: list[str] = []
    outputs: dict[str, str] = {}  # the files and folders that exporters render, by exporter
    destinations: list[str] = []  # the ids of exporters whose output cannot be erased

    @classmethod
    def read(cls, root: Path) -> "Manifest":
        """Read a state folder's manifest, or start one. In a copied folder, the original's paths are ignored."""
        place = str(root.resolve())
        with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            saved = msgspec.json.decode((root / FOLDER / _FILE).read_bytes(), type=cls)
            return saved if saved.root == place else cls(place, saved.id, destinations=saved.destinations)
        return cls(place)

    @property
    def subscriber(self) -> Subscriber:
        return Subscriber(self.id, socket.gethostname(), self.root)

    def add(self, plan: Plan) -> None:
        """Add the places that a configuration uses. Earlier ones stay listed, since their files may still exist."""
        self.queue_dirs = sorted({*self.queue_dirs, *(str(each.resolve()) for each in plan.queue_dirs)} - {self.root})
        for exporter in (exporter for pipeline in plan.pipelines for exporter in pipeline.exporters):
            if output := exporter.type.output_path(exporter.settings):
                self.outputs[f"exporter.{exporter.id}"] = str(output.absolute())
            elif exporter.type.leaves_copies and not exporter.settings.store_location():
                self.destinations = sorted({*self.destinations, exporter.id})

    def write(self) -> None:
        path, content = Path(self.root, FOLDER, _FILE), msgspec.json.encode(self)
        if not path.exists() or path.read_bytes() != content:
            write_whole(path, content)
