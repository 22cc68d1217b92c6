"""A large OTLP/JSON request is read in parts, also as lenient writers spell it."""

import json
import math

import pytest

from capybara_collector.pipeline.codec import DecodeProblems, decode_json
from capybara_collector.pipeline.codec.splitting import PART_ITEMS, split

NAME = 'a "NaN", -Infinity \\'


@pytest.mark.parametrize(("encoding", "number"), [("utf-8-sig", -1.5), ("utf-8", math.nan), ("utf-8-sig", -math.inf)])
def test_a_bom_or_a_bare_nan_does_not_have_it_decoded_whole(encoding, number):
    span = {"traceId": "1" * 32, "spanId": "2" * 16, "name": NAME}
    spans = [span] * PART_ITEMS + [span | {"attributes": [{"key": "n", "value": {"doubleValue": number}}]}]
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode(encoding)
    _, last = split("traces", body, True, DecodeProblems())
    [read] = decode_json("traces", last).resource_spans[0].scope_spans[0].spans
    assert (read.name, str(read.attributes[0].value.double_value)) == (NAME, str(number))
