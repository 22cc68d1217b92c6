"""Our files are readable by their owner only."""

import os
import tempfile
from functools import cache
from pathlib import Path


@cache
def tighten_umask() -> int:
    """Returns the user's own, for the programs that we run on their behalf."""
    return os.umask(0o077)


def write_whole(path: Path, content: bytes) -> None:
    """Readable by its owner only, and never seen half written."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".tmp", ".capybara-", path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
