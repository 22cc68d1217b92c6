"""Decodes Kafka messages, merging many into one OTLP request."""

from collections.abc import Iterator, Sequence

from google.protobuf import message
from google.protobuf.empty_pb2 import Empty

from capybara_collector.pipeline.batch import DataType, Request
from capybara_collector.pipeline.codec import DecodeError, DecodeProblems, decode_json, decode_protobuf
from capybara_collector.pipeline.codec.splitting import PART_BYTES, split
from capybara_collector.pipeline.errors import InternalError
from capybara_collector.receivers.kafka.client import Encoding

_RESOURCES = b"\n"  # the tag of a request's only field


def requests(
    data_type: DataType, encoding: Encoding, values: Sequence[bytes], problems: DecodeProblems
) -> Iterator[tuple[Request, bytes | None]]:
    """Yield requests, each with its protobuf if unaltered. Raises DecodeError if any message is not OTLP."""
    try:
        yield from _decoded(data_type, encoding, values, problems)
    except DecodeError:
        raise
    except Exception as error:  # The message would raise it again at every start.
        raise DecodeError(str(InternalError.of(error))) from None


def _decoded(
    data_type: DataType, encoding: Encoding, values: Sequence[bytes], problems: DecodeProblems
) -> Iterator[tuple[Request, bytes | None]]:
    if encoding == "otlp_json":
        parts = (part for value in values for part in split(data_type, value, True, problems))
        values = [decode_json(data_type, part, problems).SerializeToString() for part in parts]
    elif not all(map(_is_whole, values)):
        raise DecodeError(f"not an OTLP {data_type} request in protobuf")
    wire = b"".join(values)  # protobuf reads requests laid end to end as one
    for part in split(data_type, wire, False, problems) if len(wire) > PART_BYTES else [wire]:
        request = decode_protobuf(data_type, part, problems)
        yield request, None if problems.altered else part


def _is_whole(value: bytes) -> bool:
    """Whether a message is complete protobuf. A truncated one would swallow the start of the next."""
    try:
        Empty.FromString(value)
    except message.DecodeError:
        return False
    return value[:1] in (b"", _RESOURCES)
