"""A watchdog shell that stops the user's program if capybara itself is killed."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

GRACE_SECONDS = 5  # between SIGTERM and SIGKILL

# Its standard input closes however we end. A shell starts in a millisecond, and works where prctl does not exist.
_SCRIPT = f"""
read target || exit
read _
kill -s TERM -- "$target"
waited=0
while [ $((waited += 1)) -le {GRACE_SECONDS} ]; do
    sleep 1
    kill -s 0 -- "$target" || exit
done
kill -s KILL -- "$target"
"""


@asynccontextmanager
async def watchdog() -> AsyncIterator[Callable[[int], None]]:
    """Start the watchdog, and yield a function that gives it the process id to watch (negative for a group).

    Leaving the block stops the watchdog.
    """
    # In its own session, so that a signal to our whole group spares it.
    shell = await asyncio.create_subprocess_shell(
        _SCRIPT, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )
    pipe = shell.stdin
    assert pipe
    try:
        yield lambda target: pipe.write(b"%d\n" % target)
    finally:
        if shell.returncode is None:
            shell.kill()
        await shell.wait()
