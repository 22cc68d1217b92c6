"""Tunes the interpreter for work on many objects that form no cycles."""

import gc


def tune() -> None:
    # A batch makes thousands of objects and no cycles. At the default rate, looking for them takes a sixth of the CPU.
    gc.freeze()
    gc.set_threshold(200_000, 20, 50)
