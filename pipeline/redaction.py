"""Describes what a pipeline redacts, so that text which is written past the pipeline can be redacted alike."""

from __future__ import annotations

from msgspec import Struct


class Redaction(Struct, frozen=True):
    """What is removed besides secrets, which are always masked. `a | b` removes what either does."""

    drops_content: bool = False
    patterns: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    emails: bool = False
    phone_numbers: bool = False

    def __or__(self, other: Redaction) -> Redaction:
        return Redaction(
            self.drops_content or other.drops_content,
            tuple(dict.fromkeys(self.patterns + other.patterns)),
            tuple(dict.fromkeys(self.keys + other.keys)),
            self.emails or other.emails,
            self.phone_numbers or other.phone_numbers,
        )


SECRETS_ONLY = Redaction()
