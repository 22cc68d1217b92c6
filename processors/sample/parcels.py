"""A batch as bytes, with its views: a store that comes after `sample` needs what the processors made of them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from ...pipeline.batch import REQUEST_TYPES, Batch, DataType
from ...pipeline.lease import Ticket
from ...pipeline.model import Body, Message
from ...pipeline.partition import assemble
from ...pipeline.view import View


class _Parcel(msgspec.Struct, array_like=True, gc=False):
    data_type: DataType
    source: str
    wire: bytes
    messages: list[tuple[Body, str, str, bool, float | None]]
    views: msgspec.Raw  # with each message as its position, because every model call repeats the earlier ones

    def read_views(self) -> list[View]:
        messages = [Message(*each) for each in self.messages]
        return msgspec.msgpack.decode(self.views, type=list[View], dec_hook=lambda _, position: messages[position])


_decode = msgspec.msgpack.Decoder(_Parcel).decode


def pack(batch: Batch) -> bytes:
    positions: dict[Message, int] = {}

    def position(message: Any) -> int:
        return positions.setdefault(message, len(positions))

    views = msgspec.msgpack.encode([replace(view, wire=b"") for view in batch.views], enc_hook=position)
    messages = [(each.body, each.call_id, each.name, each.failed, each.score) for each in positions]
    return msgspec.msgpack.encode(_Parcel(batch.data_type, batch.source, batch.wire, messages, msgspec.Raw(views)))


def views_in(parcel: bytes) -> list[View]:
    return _decode(parcel).read_views()


def unpack(parcels: Iterable[bytes], ticket: Ticket | None) -> list[Batch]:
    """As few batches as can hold them."""
    groups = defaultdict(list)
    for parcel in map(_decode, parcels):
        groups[parcel.data_type, parcel.source].append(parcel)
    batches = []
    for (data_type, source), group in groups.items():
        request = REQUEST_TYPES[data_type].FromString(b"".join(each.wire for each in group))
        views = (view for each in group for view in each.read_views())
        batches.append(assemble(data_type, request, source, views, ticket))
    return batches
