"""The `redact` processor: applies masking and dropping to a batch's request and to its views."""

from functools import cached_property
from hashlib import blake2b

from capybara_collector.pipeline.batch import Batch
from capybara_collector.pipeline.component import Context, Processor
from capybara_collector.pipeline.redaction import Redaction
from capybara_collector.processors.redact.dropping import ContentDropper
from capybara_collector.processors.redact.masking import Masker, MaskResult
from capybara_collector.processors.redact.settings import RedactSettings
from capybara_collector.processors.redact.shapes import REDACTED, fits, safe_name
from capybara_collector.processors.redact.views import Policy, ViewEditor

# The shape that each label must have to stay where content is dropped, if not that of an identifier.
_LABEL_SHAPES = {"service": "name", "scope": "name", "tool": "name", "own_id": "line", "project": "line"}


class Redact(Processor[RedactSettings]):
    """Masks secrets, and can drop all content."""

    settings_type = RedactSettings
    redacts = True

    def __init__(self, settings: RedactSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._dropper = ContentDropper(self._pseudonym) if settings.content == "drop" else None
        self._masked = MaskResult()
        masking = Policy(self.label, lambda text: self.masker.text(text), lambda values: self.masker.attributes(values))
        self._mask_views = ViewEditor(masking, lambda: context.state.key)
        dropping = self._dropper and Policy(self.label, lambda _: None, self._dropper.allowed.filter_attributes)
        self._drop_views = dropping and ViewEditor(dropping, lambda: context.state.key)

    @classmethod
    def redaction(cls, settings: RedactSettings) -> Redaction:
        return settings.redaction()

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.settings.redaction())

    async def start(self) -> None:
        _ = self.masker  # compiles its patterns now, not on the first batch

    def inspect(self, batch: Batch) -> None:
        """Scan the batch early, so that a later `detect` can skip the spans that hold no secret."""
        if batch.has_views:
            self._masked = self.masker.request(batch)
            altered = self._masked.spans
            for view in batch.views:
                if not altered or view.step.span not in altered:
                    view.wire = b""  # it holds no secret, so `secrets_of` need not scan it again

    async def process(self, batch: Batch) -> Batch:
        masked, self._masked = self._masked, MaskResult()
        if batch.has_views:
            masked = self._current(masked, batch)
            self._mask_digests(batch, masked)
        if self._dropper and self._drop_views:
            self._dropper.request(batch)
            if batch.has_views:
                self._drop_views.edit(batch.views, suspect=lambda _: True)
        masked = self._current(masked, batch)
        if masked.wire is not None:
            batch.replace(type(batch.request).FromString(masked.wire))
            if batch.has_views:
                self._mask_views.edit(batch.views, lambda view: view.step.span in masked.spans)
        return batch

    def _current(self, masked: MaskResult, batch: Batch) -> MaskResult:
        return masked if masked.source is batch.wire else self.masker.request(batch)

    @staticmethod
    def _mask_digests(batch: Batch, masked: MaskResult) -> None:
        """Replace each masked span's digest. The original would let someone test guesses at a short password."""
        if masked.digests:
            for step in (view.step for view in batch.views):
                step.digest = masked.digests.get((step.span, step.digest), step.digest)

    def label(self, field: str, text: str) -> str:
        """Redact a label, such as a span's name or an id. If content is dropped, an unsafe one becomes a pseudonym."""
        if self._dropper and text:
            if field == "name":
                text = safe_name(text)
            elif field == "document" or not fits(_LABEL_SHAPES.get(field, "identifier"), text):
                # Equal labels stay equal, so that calls still pair with their results, and runs with their sessions.
                text = text if _is_pseudonym(text) else self._pseudonym(text.encode())
        return self.masker.text(text, "id" if field.endswith("_id") else "")

    def quote(self, text: str) -> str:
        return "" if self._dropper else self.masker.text(text)

    def _pseudonym(self, data: bytes) -> str:
        return f"{REDACTED}-{blake2b(data, key=self.context.state.key, digest_size=8).hexdigest()}"


def _is_pseudonym(text: str) -> bool:
    prefix, _, digest = text.partition("-")
    return prefix == REDACTED and len(digest) == 16 and not digest.strip("0123456789abcdef")
