"""OTLP as bytes: protobuf, JSON and compression. One odd span never costs its batch."""

from .compression import Compression, compress, decompress
from .damage import Damage, DecodeError, TooLargeError, UnsupportedError
from .from_json import decode_json
from .from_protobuf import decode_protobuf
from .to_json import encode_json

JSON = "application/json"
PROTOBUF = "application/x-protobuf"

__all__ = [
    "JSON",
    "PROTOBUF",
    "Compression",
    "Damage",
    "DecodeError",
    "TooLargeError",
    "UnsupportedError",
    "compress",
    "decode_json",
    "decode_protobuf",
    "decompress",
    "encode_json",
]
