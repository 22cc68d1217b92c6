"""Decodes OTLP/protobuf. The parser refuses a whole request over one bad string, so such a request is repaired."""

from functools import cache
from typing import Any

from google.protobuf import message
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from capybara_collector.pipeline.batch import LEVELS, REQUEST_TYPES, DataType, Request
from capybara_collector.pipeline.codec.problems import DecodeError, DecodeProblems, check_items
from capybara_collector.pipeline.codec.schema import ITEM_FIELDS, MAX_DEPTH


def decode_protobuf(data_type: DataType, data: bytes, problems: DecodeProblems | None = None) -> Request:
    """Decode a request. Raises DecodeError. Repairs and rejected items are noted in `problems`."""
    problems = problems or DecodeProblems()
    cls = REQUEST_TYPES[data_type]
    try:
        request = cls.FromString(data)
    except message.DecodeError:
        problems.altered = True
        try:
            request = cls.FromString(_Repairer(data_type, problems).repair(cls.DESCRIPTOR, data, 0))
        except message.DecodeError:
            raise DecodeError(f"not an OTLP {data_type} request in protobuf") from None
    check_items(data_type, request, problems)
    return request


@cache
def _shallow(descriptor: Descriptor) -> Any:
    """A class for the same message that reads its strings and inner messages as plain bytes."""
    file = FileDescriptorProto(name="shallow.proto", syntax="proto3")
    copy = file.message_type.add()
    descriptor.CopyToProto(copy)
    for field in copy.field:
        if field.type in (FieldDescriptorProto.TYPE_STRING, FieldDescriptorProto.TYPE_MESSAGE):
            field.type = FieldDescriptorProto.TYPE_BYTES
        elif field.type == FieldDescriptorProto.TYPE_ENUM:
            field.type = FieldDescriptorProto.TYPE_INT32
        field.ClearField("type_name")
    copy.ClearField("nested_type")
    pool = DescriptorPool()
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName(copy.name))


class _Repairer:
    """Rewrites a request that does not parse: replaces invalid UTF-8, and drops corrupt items."""

    def __init__(self, data_type: DataType, problems: DecodeProblems) -> None:
        self._problems = problems
        self._request_type = REQUEST_TYPES[data_type]
        self._wrappers: list[tuple[Any, str]] = []
        descriptor: Any = self._request_type.DESCRIPTOR
        for name in LEVELS[data_type]:
            self._wrappers.insert(0, (_shallow(descriptor), name))
            descriptor = descriptor.fields_by_name[name].message_type

    def repair(self, descriptor: Any, data: bytes, depth: int) -> bytes:
        if depth > MAX_DEPTH:
            raise message.DecodeError
        shallow = _shallow(descriptor).FromString(data)
        for copy, value in shallow.ListFields():
            field = descriptor.fields_by_number[copy.number]
            if field.name in ITEM_FIELDS:
                repaired = (self._item(field.message_type, item, depth + 1) for item in value)
                value[:] = [item for item in repaired if item is not None]
            elif field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
                if field.is_repeated:
                    value[:] = [self._value(field, each, depth) for each in value]
                else:
                    setattr(shallow, field.name, self._value(field, value, depth))
        return bytes(shallow.SerializeToString())

    def _value(self, field: Any, data: bytes, depth: int) -> bytes:
        if field.message_type:
            return self.repair(field.message_type, data, depth + 1)
        return data.decode(errors="replace").encode()

    def _item(self, descriptor: Descriptor, data: bytes, depth: int) -> bytes | None:
        if self._parses_in_a_request(data):
            return data
        try:
            return self.repair(descriptor, data, depth)
        except message.DecodeError:
            self._problems.reject(f"corrupt protobuf, or nested more than {MAX_DEPTH} deep")
            return None

    def _parses_in_a_request(self, item: bytes) -> bool:
        for cls, name in self._wrappers:
            item = cls(**{name: [item]}).SerializeToString()
        try:
            self._request_type.FromString(item)
        except message.DecodeError:
            return False
        return True
