"""Tells whether a function's work grows no faster than its input.

    assert_linear(scan, lambda size: "bearer abc123 " * size, size=4_000)
    assert_linear_on_text(scan, words=["bearer ", "password="])

The work at one size is compared with the work at an eighth of it. No wall clock is read.
"""

import gc
import random
import sys
import time
from functools import partial

FACTOR = 8
# Linear work grows 8 times and quadratic work 64 times.
MOST_GROWTH = 24
ATTEMPTS = 4
# Less CPU time than this is too little to judge, so choose a size at which quadratic work would take far more.
NEGLIGIBLE_SECONDS = 0.01

UNITS = (
    *" \n\t\u00a0\r0aA_-.,:;=/\\\"'`*#%&@+([{<>é語",
    "\r\n",
    "1 ",
    "1,",
    "1.",
    "a ",
    "a.",
    "aB",
    '{"a":',
    "<a>",
    "\\n",
)


def cpu_seconds(work, argument):
    """The CPU time of this thread in `work(argument)`, which includes regular expressions and other C code."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        start = time.thread_time()
        work(argument)
        return time.thread_time() - start
    finally:
        if collecting:
            gc.enable()


def lines_run(work, argument):
    """How many lines of Python `work(argument)` runs. It is exact at any size, but sees nothing inside C code."""
    lines = 0

    def count(frame, event, value):
        nonlocal lines
        lines += event == "line"
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        work(argument)
    finally:
        sys.settrace(previous)
    return lines


def superlinear(work, make, size, *, counted=False):
    """Say how `work(make(size))` grows if it is faster than linear, or else return None. `make` is not measured.

    With `counted`, lines of Python are compared. Otherwise CPU time is, and it must grow too fast at every attempt:
    a busy machine only ever adds time. Each attempt has another size, so that no cache answers it.
    """
    if counted:
        work(make(size // FACTOR + 1))  # imports and compiles whatever is loaded on first use
        small, large = lines_run(work, make(size // FACTOR)), lines_run(work, make(size))
        return f"{small} lines, then {large} for {FACTOR} times the input" if large > MOST_GROWTH * small else None
    for attempt in range(ATTEMPTS):
        large = cpu_seconds(work, make(size + attempt))
        if large < NEGLIGIBLE_SECONDS:
            return None
        small = min(cpu_seconds(work, make(size // FACTOR + 2 * attempt + again)) for again in (0, 1))
        if large <= MOST_GROWTH * small:
            return None
    return f"{small:.4f} CPU seconds, then {large:.4f} for {FACTOR} times the input"


def assert_linear(work, make, size, *, counted=False):
    growth = superlinear(work, make, size, counted=counted)
    assert growth is None, growth


def repeated(before, unit, after, size):
    """A text of about `size` characters that is nearly all `unit`. Each size gives another text."""
    return before + unit * (size // len(unit)) + after + "z" * (size % len(unit))


def repetitive_texts(words=(), *, seed=0, mixtures=40):
    """(before, unit, after) for `repeated`: each of `UNITS` and `words` alone, then seeded mixtures of them.

    `words` are what the code under test looks for, such as "bearer " or "Error:".
    """
    pick = random.Random(seed).choice
    words = list(words) or ["word "]
    yield from (("", unit, "Done.") for unit in (*UNITS, *words))
    for _ in range(mixtures):
        unit = pick([pick(UNITS), pick(UNITS) + pick(UNITS), pick(words) + pick(UNITS), pick(words) + pick(words)])
        yield pick(["", pick(words), pick(words) + pick(UNITS)]), unit, pick(["", "!", pick(words)])


def assert_linear_on_text(work, words=(), *, size=16_000, seed=0, mixtures=40):
    """Fail, naming the texts, unless `work(text)` is linear on all of `repetitive_texts`."""
    slow = {
        parts: growth
        for parts in repetitive_texts(words, seed=seed, mixtures=mixtures)
        if (growth := superlinear(work, partial(repeated, *parts), size))
    }
    assert not slow, "\n".join(f"{a!r} + {unit!r} * n + {z!r}: {growth}" for (a, unit, z), growth in slow.items())
