"""Isolates a poison span, one that makes a component fail, so that the rest of its batch is still processed."""

from capybara_collector.pipeline.batch import LEVELS, REQUEST_TYPES, Batch, Consumer
from capybara_collector.pipeline.codec import DecodeProblems
from capybara_collector.pipeline.errors import InternalError

# What unforeseen input raises. Others, such as OSError, are about the machine and may pass.
_INPUT_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
# If this many items fail before any is accepted, the component is at fault, and nothing may be skipped.
_MAX_FAILURES_BEFORE_SUCCESS = 32


async def consume_isolating(consume: Consumer, batch: Batch, problems: DecodeProblems) -> None:
    """Pass a batch to `consume`. An item that fails even alone is left out, and noted in `problems`.

    The batch is halved until those are found, so an exporter may get the other items more than once.
    """
    waiting, is_any_taken = [batch], False
    failures: list[str] = []
    while waiting:
        part = waiting.pop()
        try:
            await consume(part)
            is_any_taken = True
        except InternalError as error:
            if not isinstance(error.__cause__, _INPUT_ERRORS) or (
                len(failures) >= _MAX_FAILURES_BEFORE_SUCCESS and not is_any_taken
            ):
                raise
            if (size := part.size) > 1:
                waiting += [_slice(part, size // 2, size), _slice(part, 0, size // 2)]
            else:
                failures.append(str(error))
    for failure in failures:
        problems.reject(failure)


def _slice(batch: Batch, start: int, end: int) -> Batch:
    request = REQUEST_TYPES[batch.data_type]()
    resources, groups, members = LEVELS[batch.data_type]
    passed = 0
    for resource, group, items in batch.scopes():
        if chosen := items[max(start - passed, 0) : max(end - passed, 0)]:
            copy = getattr(request, resources).add(resource=resource.resource, schema_url=resource.schema_url)
            getattr(copy, groups).add(scope=group.scope, schema_url=group.schema_url, **{members: chosen})
        passed += len(items)
    return Batch(batch.data_type, request, batch.source, position=batch.position)
