"""The errors that cross component boundaries. Their messages are for people and never hold trace content."""


class CapybaraError(Exception):
    """A failure that its message explains in full. Commands print it, with no traceback, and exit 2."""


class RetryableError(CapybaraError):
    """The batch was not taken, and may be if it is sent again."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class InternalError(RetryableError):
    """A bug in a component."""

    @classmethod
    def of(cls, error: Exception) -> "InternalError":
        """The error's own message may quote trace content, so only its type and place are told."""
        place = error.__traceback__
        assert place
        while place.tb_next:
            place = place.tb_next
        return cls(f"internal error: {type(error).__name__} at {place.tb_frame.f_code.co_filename}:{place.tb_lineno}")


class PermanentError(CapybaraError):
    """The batch was not taken, and never will be as it is."""


def missing_extra(user: str, extra: str) -> str:
    """uv is given both extras, because it removes one that it is not given."""
    return (
        f"{user} needs the {extra} extra. In a clone of capybara, run: "
        f"uv tool install '.[kafka,postgres]' (or pip install '.[{extra}]')"
    )
