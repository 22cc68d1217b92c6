"""Encodes and decodes OTLP: protobuf, JSON and compression. A malformed span is dropped, and its batch kept."""

from capybara_collector.pipeline.codec.compression import Compression, compress, decompress
from capybara_collector.pipeline.codec.from_json import decode_json
from capybara_collector.pipeline.codec.from_protobuf import decode_protobuf
from capybara_collector.pipeline.codec.problems import DecodeError, DecodeProblems, TooLargeError, UnsupportedError
from capybara_collector.pipeline.codec.to_json import encode_json

JSON = "application/json"
PROTOBUF = "application/x-protobuf"

__all__ = [
    "JSON",
    "PROTOBUF",
    "Compression",
    "DecodeError",
    "DecodeProblems",
    "TooLargeError",
    "UnsupportedError",
    "compress",
    "decode_json",
    "decode_protobuf",
    "decompress",
    "encode_json",
]
