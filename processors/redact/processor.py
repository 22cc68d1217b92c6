from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from ...analysis.secrets import leaks
from ...pipeline.batch import Batch
from ...pipeline.component import Context, Processor
from ...pipeline.values import Attributes
from ...pipeline.view import View
from .dropping import Dropper
from .masking import Masker
from .settings import RedactSettings
from .shapes import REDACTED, fits, safe_name
from .views import ViewEditor

# The shape that each label must have to stay where content is dropped, if not that of an identifier.
_LABEL_SHAPES = {"service": "name", "scope": "name", "tool": "name", "own_id": "line", "project": "line"}


class _Scan(NamedTuple):
    wire: bytes = b""
    suspects: Sequence[int] = ()
    clean: Sequence[View] = ()  # those that hold none of them


class Redact(Processor[RedactSettings]):
    """Masks secrets, and can drop all content."""

    settings_type = RedactSettings
    redacts = True

    def __init__(self, settings: RedactSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._dropper = Dropper(self._pseudonym) if settings.content == "drop" else None
        self._scanned = _Scan()
        self._mask_views = ViewEditor(_Masking(self), lambda: context.state.key)
        self._drop_views = self._dropper and ViewEditor(_Dropping(self, self._dropper), lambda: context.state.key)

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.settings)

    async def start(self) -> None:
        _ = self.masker  # compiles its patterns now, not on the first batch

    def inspect(self, batch: Batch) -> None:
        """Where `detect` comes after this, one scan serves both."""
        if batch.has_views:
            self._scanned = self._scan(batch)
            leaks.clear(self._scanned.clean)

    async def process(self, batch: Batch) -> Batch:
        scan, self._scanned = self._scanned, _Scan()
        leaks.clear(())
        if self._dropper and self._drop_views:
            self._dropper.request(batch)
            if batch.has_views:
                self._drop_views.edit(batch.views, suspect=lambda _: True)
        if batch.wire is not scan.wire:
            scan = self._scan(batch)
        if scan.suspects:
            self.masker.request(batch, scan.suspects)
            if batch.has_views:
                clean = set(map(id, scan.clean))
                self._mask_views.edit(batch.views, lambda view: not view.wire or id(view) not in clean)
        for view in scan.clean:
            view.wire = b""  # a copy of the span, which would be held until the batch is acknowledged
        return batch

    def _scan(self, batch: Batch) -> _Scan:
        views = batch.views if batch.has_views else []
        if suspects := self.masker.suspects(batch.wire):
            views = [view for view in views if not self.masker.suspects(view.wire)]
        return _Scan(batch.wire, suspects, views)

    def label(self, field: str, text: str) -> str:
        if self._dropper and text:
            if field == "name":
                text = safe_name(text)
            elif field == "document" or not fits(_LABEL_SHAPES.get(field, "identifier"), text):
                # Equal labels stay equal, so that calls still meet their results, and runs their sessions.
                text = text if _is_pseudonym(text) else self._pseudonym(text.encode())
        return self.masker.text(text, "id" if field.endswith("_id") else "")

    def quote(self, text: str) -> str:
        return "" if self._dropper else self.masker.text(text)

    def _pseudonym(self, data: bytes) -> str:
        return f"{REDACTED}-{blake2b(data, key=self.context.state.key, digest_size=8).hexdigest()}"


def _is_pseudonym(text: str) -> bool:
    prefix, _, digest = text.partition("-")
    return prefix == REDACTED and len(digest) == 16 and not digest.strip("0123456789abcdef")


class _Masking:
    def __init__(self, redact: Redact) -> None:
        self._redact = redact
        self.label = redact.label

    def content(self, text: str) -> str | None:
        return self._redact.masker.text(text)

    def attributes(self, attributes: Attributes) -> Attributes:
        return self._redact.masker.attributes(attributes)


class _Dropping:
    def __init__(self, redact: Redact, dropper: Dropper) -> None:
        self.label = redact.label
        self.attributes = dropper.allowed.sift

    def content(self, text: str) -> str | None:
        return None
