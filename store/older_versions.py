"""Lets a reader use an older store as it is.

Only writers upgrade. A reader may lack the right to, and an older capybara that is still running would refuse the
upgraded store at its next start.
"""

import re
from collections.abc import Iterator

from capybara_collector.store.schema import Dialect, upgrade

_CREATION = re.compile(r"^\s*CREATE (?=TABLE|VIEW)", re.MULTILINE)


def stand_ins(dialect: Dialect, version: int) -> Iterator[str]:
    """Statements that make, empty and for this connection only, the tables and views added since that version."""
    for statement in upgrade(dialect, version):
        if _CREATION.search(statement):
            yield _CREATION.sub("CREATE TEMP ", statement, 1)
