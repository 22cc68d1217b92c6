"""Reads a span's attributes, decoding each distinct one once.

Span after span repeats the same keys with the same values, whole conversations among them. Looking one up by its
bytes is several times quicker than reading it through protobuf's objects.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from .memo import Memo
from .values import Attributes, to_python

# Longer ones tend to be a whole list of messages, which is new on every turn.
_LONGEST_KEPT = 4096


def _undecoded_span() -> Any:
    """A message type that reads only a span's attributes, and leaves each as bytes."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="undecoded.proto", syntax="proto3")
    file.message_type.add(name="Span").field.add(
        name="attributes", number=Span.ATTRIBUTES_FIELD_NUMBER, type=field.TYPE_BYTES, label=field.LABEL_REPEATED
    )
    pool = DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Span"))


_parse_span = _undecoded_span().FromString
_parse_pair = KeyValue.FromString
_pairs: Memo[bytes, tuple[str, Any]] = Memo(16 * 2**20)


def span_attributes(wire: bytes) -> Attributes:
    """Of a serialised span. Spans share the values, so a list or map among them must never be changed."""
    known = _pairs.get
    return dict([(len(raw) < _LONGEST_KEPT and known(raw)) or _decode(raw) for raw in _parse_span(wire).attributes[:]])


def _decode(raw: bytes) -> tuple[str, Any]:
    message = _parse_pair(raw)
    value = message.value
    pair = message.key, value.string_value or value.int_value or to_python(value)
    return _pairs.keep(raw, pair, 2 * len(raw)) if len(raw) < _LONGEST_KEPT else pair
