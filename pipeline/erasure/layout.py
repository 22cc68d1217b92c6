"""Where a pipeline keeps runs outside its state folder. It is noted there, so that `prune` needs no configuration."""

import secrets
import socket
from contextlib import suppress
from pathlib import Path

import msgspec

from capybara_collector.pipeline.erasure.contracts import Follower
from capybara_collector.pipeline.plan import Plan
from capybara_collector.pipeline.storage.private_files import write_whole

FOLDER = "erasure"  # in the state folder
_FILE = "layout.json"


class Layout(msgspec.Struct):
    """Paths are absolute, and components go by the names of their folders."""

    root: str  # the state folder
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))  # stays when the folder is moved
    queue_dirs: list[str] = []
    outputs: dict[str, str] = {}  # what exporters keep in step with their runs
    destinations: list[str] = []  # the ids of exporters whose output cannot be taken back

    @classmethod
    def read(cls, root: Path) -> "Layout":
        """The paths that a copy of a state folder notes are the original's, so they are not used."""
        place = str(root.resolve())
        with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            noted = msgspec.json.decode((root / FOLDER / _FILE).read_bytes(), type=cls)
            return noted if noted.root == place else cls(place, noted.id, destinations=noted.destinations)
        return cls(place)

    @property
    def follower(self) -> Follower:
        return Follower(self.id, socket.gethostname(), self.root)

    def add(self, plan: Plan) -> None:
        """What earlier configurations used stays noted, since their files may still be there."""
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
