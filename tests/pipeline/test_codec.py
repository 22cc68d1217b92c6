"""OTLP as protobuf, JSON and compressed bytes."""

import base64
import gzip
import json
import math
import tracemalloc
import zlib
from contextlib import suppress

import pytest
import zstandard
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from capybara_collector.pipeline.batch import REQUEST_TYPES, DataType
from capybara_collector.pipeline.codec import (
    DecodeError,
    DecodeProblems,
    TooLargeError,
    decode_json,
    decode_protobuf,
    decompress,
    encode_json,
)
from tests.support.otlp import event, improvising_run, logs, span, spans_of, traces

TRACES = DataType.TRACES
ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def fill(message, random, depth=0):
    """Random values in any of a message's fields."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ID_SIZES:
            setattr(message, field.name, b"\1" + random.randbytes(ID_SIZES[field.name] - 1))
        elif depth < 3 or (depth < 9 and random.random() < 0.5):
            target = getattr(message, field.name)
            for _ in range(random.randint(1, 2) if field.is_repeated else 1):
                if field.message_type:
                    fill(target.add() if field.is_repeated else target, random, depth + 1)
                elif field.is_repeated:
                    target.append(scalar(field, random))
                else:
                    setattr(message, field.name, scalar(field, random))
    return message


def scalar(field, random):
    if field.type == field.TYPE_BYTES:
        return random.randbytes(random.randint(0, 5))
    return random.choice(
        {
            field.CPPTYPE_STRING: ["", "plain", 'é"\\\n\0', "日本語😀"],
            field.CPPTYPE_BOOL: [True, False],
            field.CPPTYPE_DOUBLE: [0.0, 1e300, -0.1, math.nan, math.inf, -math.inf],
            field.CPPTYPE_ENUM: [0, 1, 2, 99],
            field.CPPTYPE_INT32: [0, -(2**31), 7],
            field.CPPTYPE_UINT32: [0, 2**32 - 1],
            field.CPPTYPE_INT64: [0, -(2**63), 2**53 + 1],
            field.CPPTYPE_UINT64: [0, 2**64 - 1],
        }[field.cpp_type]
    )


def reference_json(request, **options):
    """Protobuf's own JSON, with the ids in hex."""

    def with_hex_ids(fields):
        ids = {key for key in fields if key.lower().replace("_", "").endswith(("traceid", "spanid"))}
        return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}

    return json.loads(json_format.MessageToJson(request, **options), object_hook=with_hex_ids)


@pytest.mark.parametrize("data_type", DataType)
@settings(quick, max_examples=25)
@given(st.randoms(use_true_random=True))
def test_json_agrees_with_protobufs_own(data_type, random):
    request = fill(REQUEST_TYPES[data_type](), random)
    wire = request.SerializeToString()
    assert json.loads(encode_json(request)) == reference_json(request, use_integers_for_enums=True)
    for form in (encode_json(request), reference_json(request, preserving_proto_field_name=True)):
        assert decode_json(data_type, form).SerializeToString() == wire
    problems = DecodeProblems()
    assert decode_protobuf(data_type, wire, problems).SerializeToString() == wire
    assert not problems.altered


@quick
@given(st.lists(st.tuples(st.integers(0, 10**6), st.binary(max_size=3)), min_size=1, max_size=4))
def test_corrupt_bytes_raise_only_the_codecs_error(edits):
    request = traces(*improvising_run())
    wire = request.SerializeToString()
    for data, read in (
        (wire, lambda data: decode_protobuf(TRACES, data)),
        (encode_json(request), lambda data: decode_json(TRACES, data)),
        (gzip.compress(wire), lambda data: decompress("gzip", data, 10**6)),
        (zstandard.compress(wire), lambda data: decompress("zstd", data, 10**6)),
    ):
        for place, new in edits:
            data = data[: place % len(data)] + new + data[place % len(data) + 1 :]
        with suppress(DecodeError):
            read(data)


KEYS = ["name", "kind", "attributes", "key", "value", "intValue", "boolValue", "doubleValue", "bytesValue"]
KEYS += ["stringValue", "arrayValue", "values", "events", "links", "status", "code", "endTimeUnixNano", "traceId"]
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


def json_with(odd_fields):
    body = json.loads(encode_json(traces(span("good"), span("odd"))))
    body["resourceSpans"][0]["scopeSpans"][0]["spans"][1].update(odd_fields)
    return json.dumps(body).encode()


@quick
@given(st.dictionaries(st.sampled_from(KEYS), any_json, max_size=3))
def test_no_json_in_one_span_costs_another(fields):
    problems = DecodeProblems()
    kept = spans_of(decode_json(TRACES, json_with(fields), problems))
    assert kept[0] == span("good")
    assert len(kept) + problems.rejected == 2


def test_json_as_senders_write_it():
    values = [{"intValue": 5}, {"intValue": "1e3"}, {"doubleValue": "-Infinity"}, {"doubleValue": math.inf}]
    values += [{"stringValue": "cut \ud83d"}, {"bytesValue": "-_8"}, {"stringValue": None}]
    fields = {
        "traceId": "AB" * 16,
        "parentSpanId": "",
        "kind": "SPAN_KIND_CLIENT",
        "endTimeUnixNano": 1_790_000_000_000_000_001,
        "status": None,
        "fromTheFuture": {"x": 1},
        "attributes": [{"key": str(i), "value": value} for i, value in enumerate(values)],
    }
    odd = spans_of(decode_json(TRACES, b"\xef\xbb\xbf" + json_with(fields)))[1]
    assert (odd.trace_id, odd.kind, odd.end_time_unix_nano) == (b"\xab" * 16, 3, 1_790_000_000_000_000_001)
    expected = {"0": 5, "1": 1000, "2": -math.inf, "3": math.inf, "4": "cut \ufffd", "5": b"\xfb\xff", "6": None}
    assert odd.attributes == span("", expected).attributes


def test_a_rejection_names_the_field_and_not_its_value():
    problems = DecodeProblems()
    decode_json(TRACES, json_with({"startTimeUnixNano": "private"}), problems)
    assert problems.message == "1 rejected: bad value in startTimeUnixNano"


@pytest.mark.parametrize("body", [b"[]", b"{", b'{"resourceSpans": 1}', b'{"resourceSpans": [3]}', b"[" * 100_000])
def test_json_that_is_no_request(body):
    with pytest.raises(DecodeError):
        decode_json(TRACES, body)


def test_invalid_utf8_is_repaired_wherever_it_is():
    def request(text):
        return traces(span("good"), span(text, {text: {"deep": [text]}}, id="odd"), service=text)

    problems = DecodeProblems()
    repaired = decode_protobuf(TRACES, request("a???").SerializeToString().replace(b"???", b"\xed\xa0\xbd"), problems)
    assert repaired == request("a" + "\ufffd" * 3)
    assert (problems.altered, problems.rejected) == (True, 0)


@pytest.mark.parametrize("depth", range(44, 52))
def test_a_span_nested_too_deeply_is_rejected_alone(depth):
    request = traces(span("good"), span("deep"))
    value = spans_of(request)[1].attributes.add(key="k").value
    for _ in range(depth):
        value = value.array_value.values.add()
    for decode, data in ((decode_protobuf, request.SerializeToString()), (decode_json, encode_json(request))):
        decoded = decode(TRACES, data)
        assert [s.name for s in spans_of(decoded)] == (["good", "deep"] if depth < 48 else ["good"])
        assert type(decoded).FromString(decoded.SerializeToString()) == decoded


@pytest.mark.parametrize(
    ("field", "value"),
    [("trace_id", b""), ("trace_id", bytes(16)), ("span_id", b"abc"), ("span_id", bytes(8)), ("parent_span_id", b"a")],
)
def test_a_span_with_a_bad_id_is_rejected_alone(field, value):
    request, problems = traces(span("before"), span("odd"), span("after")), DecodeProblems()
    setattr(spans_of(request)[1], field, value)
    assert decode_protobuf(TRACES, request.SerializeToString(), problems) == traces(span("before"), span("after"))
    assert problems.rejected == 1


def test_a_log_record_with_a_bad_id_is_kept_without_it():
    record = event("e", span="s")
    record.trace_id = b"short"
    decoded = decode_protobuf(DataType.LOGS, logs(record).SerializeToString())
    record.trace_id = b""
    assert decoded == logs(record)


def zstd_stream(data):
    stream = zstandard.ZstdCompressor().compressobj()
    return stream.compress(data) + stream.flush()


ENCODINGS = [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress), ("zstd", zstd_stream)]


@pytest.mark.parametrize(("encoding", "pack"), ENCODINGS)
@settings(quick, max_examples=15)
@given(st.randoms(use_true_random=True))
def test_decompression_is_whole_or_refused(encoding, pack, random):
    parts = [random.randbytes(random.choice([1, 500, 40_000])) * 3 for _ in range(3)]
    data, size = b"".join(map(pack, parts)), sum(map(len, parts))
    assert decompress(encoding, data, size) == b"".join(parts)
    with pytest.raises(TooLargeError):
        decompress(encoding, data, size - 1)
    with pytest.raises(DecodeError):
        decompress(encoding, data[: -random.randint(1, 9)], size)


@pytest.mark.parametrize(("encoding", "pack"), ENCODINGS)
def test_a_bomb_is_refused_without_being_inflated(encoding, pack):
    bomb = pack(bytes(2**26)) * 100
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError):
            decompress(encoding, bomb, 2**20)
        assert tracemalloc.get_traced_memory()[1] < 48 * 2**20
    finally:
        tracemalloc.stop()
