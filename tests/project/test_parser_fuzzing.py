"""Damages real input for each parser that we wrote. It may be refused, but only with an error of ours.

CAPYBARA_FUZZ_ROUNDS=100 runs a hundred times as long, with further seeds.
"""

import gzip
import json
import os
from contextlib import suppress
from itertools import chain
from random import Random

import pytest
import yaml

from capybara_collector.pipeline.batch import REQUEST_TYPES, DataType
from capybara_collector.pipeline.codec import (
    DecodeError,
    compress,
    decode_json,
    decode_protobuf,
    decompress,
    encode_json,
)
from capybara_collector.pipeline.config import ConfigError, check, read, to_yaml
from capybara_collector.pipeline.values import to_dict, to_pairs
from capybara_collector.receivers.files.reading import UnknownFormatError
from tests.analysis.test_conventions import RECORDINGS
from tests.cli import test_import as files
from tests.support.captures import captures
from tests.support.configured_pipeline import gauges
from tests.support.harness import pass_through
from tests.support.otlp import event, improvising_run, logs, spans_of, traces
from tests.support.process import ROOT
from tests.support.transcripts import jsonl

ODD = [
    *(None, True, 0, -1, 1.5, 2**31, 2**63 - 1, 10**30, 1e308, float("inf"), float("nan")),
    *(
        "",
        " ",
        "0",
        "-1",
        "1e999",
        "9" * 5000,
        "²",
        "\0",
        "\ud800",
        "null",
        "[",
        "{}",
        "*",
        "a/b",
        ":",
        "~nobody-here/x",
    ),
    *("http://[", "http://a:99999", "9" * 400 + "h", "[" * 3000),
    *([], [None], [[]], [{}], ["x", 1], {}, {"type": []}, {"role": {}, "content": 1}, {"name": None}),
]
REQUESTS = {
    DataType.TRACES: traces(*improvising_run()),
    DataType.LOGS: logs(event("e", {"a": [1, 2.5, b"x"]}, {"k": True}, span="root")),
    DataType.METRICS: gauges(2, 1),
}


@pytest.fixture(params=range(int(os.environ.get("CAPYBARA_FUZZ_ROUNDS", "1"))))
def random(request):
    return Random(request.param)


def scrambled(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at, other = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        piece = random.choice([b"", random.randbytes(1), b"\xff" * 9, data[other : other + 40]])
        data[at : at + random.choice([0, 1, 1, 8, len(data)])] = piece
    return bytes(data)


def spoiled(value, random):
    """With one part changed, which may be inside JSON that is held as text."""
    if isinstance(value, str) and value.startswith(("{", "[")) and random.random() < 0.9:
        with suppress(ValueError, RecursionError):
            return json.dumps(spoiled(json.loads(value), random))
    if not (value and isinstance(value, dict | list)) or random.random() < 0.08:
        return random.choice(ODD)
    value = value.copy()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.1:
        del value[key]
    else:
        value[key] = spoiled(value[key], random)
    return value


def test_requests(random):
    for data_type, request in list(REQUESTS.items()) * 60:
        text = encode_json(request)
        for decode, data in (
            (decode_protobuf, scrambled(request.SerializeToString(), random)),
            (decode_json, scrambled(text, random)),
            (decode_json, json.dumps(spoiled(json.loads(text), random)).encode()),
        ):
            try:
                taken = decode(data_type, data)
            except DecodeError:
                continue
            # What is taken can be passed on in either encoding.
            written = encode_json(REQUEST_TYPES[data_type].FromString(taken.SerializeToString()))
            assert encode_json(decode_json(data_type, written)) == written


def test_compressed_bodies(random):
    data = REQUESTS[DataType.TRACES].SerializeToString()
    for encoding in ["gzip", "zstd", "deflate", "snappy", "x-snappy-framed", "lz4"] * 60:
        with suppress(DecodeError):
            assert len(decompress(encoding, scrambled(compress(encoding, data), random), 10_000)) <= 10_000


def test_configurations(tmp_path, random):
    texts = [path.read_text() for path in (*sorted(ROOT.glob("configs/*.yaml")), ROOT / "tests/data/collector.yaml")]
    for text in texts + texts[-1:] * 8:
        for data in scrambled(text.encode(), random), json.dumps(spoiled(yaml.safe_load(text), random)).encode():
            (tmp_path / "c.yaml").write_bytes(data)
            with suppress(ConfigError):
                assert "pipelines" in to_yaml(check(read(tmp_path / "c.yaml"), tmp_path / "db"))


def test_files(tmp_path, random):
    wires = [request.SerializeToString() for request in REQUESTS.values()]
    lines = [*files.SAMPLES, [json.loads(encode_json(request)) for request in REQUESTS.values()]]
    whole = [files.framed(*wires), files.framed(*(compress("zstd", wire) for wire in wires)), wires[0]]
    whole += [*(jsonl(each).encode() for each in lines), gzip.compress(jsonl(files.RUN).encode(), mtime=0)]
    for _ in range(15):
        changed = (jsonl([spoiled(line, random) for line in each]).encode() for each in lines)
        for data in chain(changed, (scrambled(each, random) for each in whole)):
            with suppress(UnknownFormatError):
                batches, problems = files.read(tmp_path, data)
                assert all(batch.wire is not None for batch in batches)
                assert all(reason for _, reason in problems)


def test_attributes_through_the_default_processors(tmp_path, random):
    """Whatever a span's attributes hold, it is stored."""
    recorded = [[decode_protobuf(DataType.TRACES, wire)] for wire in RECORDINGS.values()]
    recorded += [capture.requests() for capture in random.sample(captures(), 20)]
    requests = [request for each in recorded for request in each if hasattr(request, "resource_spans")]
    spans = spans_of(*requests)
    for span in spans:
        attributes = to_dict(span.attributes)
        for key in random.sample(list(attributes), min(len(attributes), 3)):
            with suppress(UnicodeError):
                (pair,) = to_pairs({key: spoiled(attributes[key], random)})
                next(each for each in span.attributes if each.key == key).CopyFrom(pair)
    processors = {"normalise": {}, "price": {}, "redact": {"content": random.choice(["keep", "drop"])}, "detect": {}}
    sink = pass_through(tmp_path, requests, processors, {"sqlite": {"path": str(tmp_path / "db")}})
    assert len(sink.views) == len(spans)
