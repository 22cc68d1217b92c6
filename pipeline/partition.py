"""Splits and filters batches, keeping their views in step. The original request is never changed."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from capybara_collector.pipeline.batch import LEVELS, REQUEST_TYPES, Batch, DataType, Request
from capybara_collector.pipeline.offsets import SourcePosition
from capybara_collector.pipeline.scores import is_score_record
from capybara_collector.pipeline.view import View

K = TypeVar("K", bound=Hashable)


def items(batch: Batch) -> Iterator[Any]:
    """Yield a batch's spans, log records or metrics, in order."""
    for _, _, each in batch.scopes():
        yield from each


def select(batch: Batch, wanted: Sequence[bool]) -> Batch | None:
    """Filter a batch, given whether each item is wanted. None if no item is."""
    if all(wanted):
        return batch
    return partition(batch, [each or None for each in wanted]).get(True) if any(wanted) else None


def partition(batch: Batch, labels: Sequence[K | None]) -> dict[K, Batch]:
    """Split a batch by the label given for each item. Items labelled None are left out."""
    requests = _requests(batch, iter(labels))
    kind, source, position = batch.data_type, batch.source, batch.position
    if not batch.has_views:
        return {label: Batch(kind, request, source, position=position) for label, request in requests.items()}
    views = _views(batch, labels)
    return {label: assemble(kind, request, source, views[label], position) for label, request in requests.items()}


def assemble(
    data_type: DataType, request: Request, source: str, views: Iterable[View], position: SourcePosition | None
) -> Batch:
    """Build a batch with existing views. Views read from the request would lack what processors added."""
    batch = Batch(data_type, REQUEST_TYPES[data_type](), source, position=position)
    batch.views.extend(views)
    batch.replace(request)
    return batch


def _requests(batch: Batch, labels: Iterator[K | None]) -> dict[K, Request]:
    resources, groups, members = LEVELS[batch.data_type]
    requests: dict[K, Request] = defaultdict(REQUEST_TYPES[batch.data_type])
    # The items are taken out of a copy, so each part keeps its resource's and scope's other fields, even unknown ones.
    for resource in getattr(batch.copy(), resources):
        placed: dict[K, Any] = {}
        for group in _take(resource, groups):
            chosen = defaultdict(list)
            for item in _take(group, members):
                if (label := next(labels)) is not None:
                    chosen[label].append(item)
            for label, own in chosen.items():
                if label not in placed:
                    placed[label] = _add(requests[label], resources, resource)
                getattr(_add(placed[label], groups, group), members).extend(own)
    return dict(requests)


def _take(message: Any, field: str) -> list[Any]:
    taken = list(getattr(message, field))
    message.ClearField(field)
    return taken


def _add(message: Any, field: str, child: Any) -> Any:
    added = getattr(message, field).add()
    added.CopyFrom(child)
    return added


def _views(batch: Batch, labels: Sequence[K | None]) -> dict[K | None, list[View]]:
    """Group the views by their items' labels. They are in the items' order, but some items have no view."""
    grouped: dict[K | None, list[View]] = defaultdict(list)
    views = iter(batch.views)
    view = next(views, None)
    for item, label in zip(items(batch), labels, strict=True):
        if view and view.step.span == item.span_id.hex() and view.trace == item.trace_id.hex():
            if view.step.event and is_score_record(item):
                continue
            grouped[label].append(view)
            view = next(views, None)
    return grouped
