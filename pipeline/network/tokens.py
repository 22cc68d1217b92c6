"""Reads files of bearer tokens, and compares tokens safely."""

import hashlib
import hmac
from collections.abc import Iterable
from pathlib import Path

from capybara_collector.pipeline.errors import RetryableError

_MAX_FILE_BYTES = 2**20


def read_token_file(path: Path) -> dict[str, str]:
    """Each line's token, and the text after it. A line that starts with `#` is left out."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(_MAX_FILE_BYTES).splitlines()
    except OSError as error:
        raise RetryableError(f"cannot read the token file {path}: {error.strerror}") from None
    tokens = {words[0]: " ".join(words[1:]) for words in map(str.split, lines) if words and words[0][0] != "#"}
    if not tokens or not all(token.isascii() and token.isprintable() for token in tokens):
        raise RetryableError(f"the token file {path} must hold one token a line, in printable ASCII")
    return tokens


def matching_token(given: str, tokens: Iterable[str]) -> str | None:
    """The token that was given, if it is one of these."""
    # Digests are of one length and every token is tried, so the time taken tells nothing about any of them.
    digest = _digest(given.strip())
    matches = [token for token in tokens if hmac.compare_digest(digest, _digest(token))]
    return matches[0] if matches else None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
