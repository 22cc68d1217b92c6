"""Recognises the status words, such as `failed` or `ok`, that trace files use for a step's outcome."""

_FAILED = frozenset(
    {"error", "errored", "err", "fail", "failed", "failure", "fatal", "exception", "crashed", "aborted", "killed"}
    | {"timeout", "timedout", "cancelled", "canceled", "rejected", "denied", "statuscodeerror", "statuscode.error"}
)
_NOT_FAILED = frozenset(
    {"", "ok", "success", "successful", "succeeded", "complete", "completed", "done", "finished", "pass", "passed"}
    | {"unset", "unknown", "running", "pending", "started", "inprogress", "open", "skipped"}
    | {"statuscodeok", "statuscodeunset", "statuscode.ok", "statuscode.unset"}
)


def means_failure(status: object) -> bool:
    return isinstance(status, str) and _plain(status) in _FAILED


def is_known(status: str) -> bool:
    """Whether a status word is recognised, as either a failure or not."""
    return (word := _plain(status)) in _NOT_FAILED or word in _FAILED


def _plain(status: str) -> str:
    return status.strip().lower().replace("_", "").replace("-", "").replace(" ", "")
