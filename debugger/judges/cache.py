"""Verdicts that have been paid for: one small file each, so that several judges can work at once."""

import hashlib
from pathlib import Path

import msgspec

from ...pipeline.state import state_dir_beside
from .client import Endpoint
from .prompt import Messages, Verdict


class Cache:
    def __init__(self, store: Path, endpoint: Endpoint) -> None:
        self._folder = state_dir_beside(store) / "judges"
        self._asked = str(endpoint.completions), endpoint.model
        # Now, so that a folder that cannot be written is found before anything is paid for.
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, exist_ok=True)

    def key(self, messages: Messages) -> str:
        return hashlib.sha256(msgspec.json.encode([self._asked, messages])).hexdigest()

    def get(self, key: str) -> Verdict | None:
        try:
            return msgspec.json.decode((self._folder / key).read_bytes(), type=Verdict)
        except (FileNotFoundError, msgspec.DecodeError):  # One that was cut short does not parse.
            return None

    def put(self, key: str, verdict: Verdict) -> None:
        path = self._folder / key
        path.touch(0o600)
        path.write_bytes(msgspec.json.encode(verdict))
