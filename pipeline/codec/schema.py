"""Constants about OTLP's messages that their protobuf descriptors do not state."""

from google.protobuf.descriptor import FieldDescriptor

from capybara_collector.pipeline.batch import LEVELS

# Protobuf parsers refuse messages nested deeper than this.
MAX_DEPTH = 100
TOO_DEEP = f"messages are nested more than {MAX_DEPTH} deep"

# Written in JSON as hex, where other bytes are base64.
ID_FIELDS = frozenset({"trace_id", "span_id", "parent_span_id"})

# Written in JSON as strings.
INT64_TYPES = frozenset({FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64})

# The lists whose members are rejected one by one.
ITEM_FIELDS = frozenset(items for _, _, items in LEVELS.values())
