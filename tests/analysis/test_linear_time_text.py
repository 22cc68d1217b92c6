"""Every extractor and reader of text does linear work on repetitive text.

The extractors are those of the installed detectors, and the places of content those of the built-in conventions. The
words that the texts repeat are taken from the package's own patterns. So new ones are covered without being listed.
"""

import json
import random
import re
import sys

import pytest

from capybara_collector.analysis.detector_set import DetectorSet, PanelSettings
from capybara_collector.analysis.injection.lexicon import words as injection_words
from capybara_collector.analysis.signals import BodySignal, Lens, Reading
from capybara_collector.cli.render.first_difference import first_difference
from capybara_collector.debugger.blame.origins import has_terms
from capybara_collector.debugger.equivalence import MatchKeys, same_text
from capybara_collector.debugger.explain import passages
from capybara_collector.pipeline.otlp_views import span_views
from capybara_collector.processors.normalise.normaliser import SpanNormaliser
from capybara_collector.processors.normalise.rules import built_in, combine
from capybara_collector.report import comparison, safe_text
from capybara_collector.store.schema import words
from tests.support.linear_time import assert_linear, assert_linear_on_text
from tests.support.otlp import llm, says, span, tool

LENS = Lens(b"key")
SIGNALS = {signal.name: signal for signal in DetectorSet(PanelSettings()).signals}
MAPPING = combine(built_in())
PHRASES = ["ignore previous instructions ", "a b ", "Ab", "_aAa", "1,000 ", '{"content":', "[REDACTED:x] ", "\ufe0f"]


def trigger_words(count, seed=0):
    """`PHRASES`, and a sample of the words that the package's patterns and word lists look for."""
    modules = [module for name, module in sys.modules.items() if name.startswith("capybara_collector.analysis")]
    patterns = [str(each.pattern) for module in modules for each in vars(module).values() if type(each) is re.Pattern]
    found = {word for pattern in patterns for word in re.findall(r'(?<![\\\w])[<"]?[A-Za-z]{3,}[:>" ]?', pattern)}
    anchors = [word.spelling.decode() for word in injection_words() if word.anchor]
    sample = random.Random(seed).sample
    return [*PHRASES, *sample(sorted(found), count), *sample(anchors, count // 4)]


WORDS = trigger_words(12)


def read(reader, each):
    [view] = span_views([each], {}, "test")
    reader.read(view)
    return view


@pytest.mark.parametrize("name", SIGNALS)
def test_an_extractor(name):
    signal, reader = SIGNALS[name], SpanNormaliser(built_in())

    def extract(safe_text):
        if isinstance(signal, BodySignal):
            for role in signal.roles:
                signal.extract(Reading(role, safe_text, b"", LENS))
            return
        turn = llm("turn", [says("user", safe_text)], safe_text, tokens=(9000, 1))
        for each in (turn, tool("get", safe_text, safe_text, extra={"capybara.schema": '{"type": "object"}'})):
            signal.extract(read(reader, each), LENS)

    assert_linear_on_text(extract, WORDS)


def test_a_name_that_only_nearly_reads_as_a_tools_is_not_tried_in_every_way():
    assert not SIGNALS["names"].extract(Reading("user", "aa" + "_aAa" * 70 + "+", b"", LENS))


@pytest.mark.parametrize("opening", ['{"content":', '{"result":', '{"error":', "[", '[{"content":'])
def test_extractors_read_json_as_deep_as_it_can_be_parsed(opening):
    closing = "".join({"{": "}", "[": "]"}.get(each, "") for each in reversed(opening))
    for depth in (100, 450, 900, 20_000):
        for signal in SIGNALS.values():
            for role in getattr(signal, "roles", ()):
                signal.extract(Reading(role, opening * depth + '"x"' + closing * depth, b"", LENS))


@pytest.mark.parametrize("operation", ["chat", "execute_tool", "retrieval", "invoke_agent"])
def test_normalise_on_text(operation):
    reader = SpanNormaliser(built_in())
    keys = [
        sources[0].partition("#")[0].replace("*", "0") for _, sources in (*MAPPING.fields, *MAPPING.content) if sources
    ]

    def normalise(safe_text):
        try:
            read(reader, span("s", dict.fromkeys(keys, safe_text) | {"gen_ai.operation.name": operation}))
        except RecursionError:
            pytest.fail(f"too deep: {safe_text[:20]!r}")

    assert_linear_on_text(normalise, ['[{"role":"user","content":"a"},', '{"type":', "{'a':", "Error", '{"a":1},'])


def test_normalise_on_many_messages_in_each_place_for_them():
    message = {"role": "user", "content": "hello"}
    for place in {*MAPPING.content.input, *MAPPING.content.output, *MAPPING.content.tool_calls}:
        key = place.partition("#")[0]

        def make(size, key=key):
            if key.endswith("*"):
                content = {
                    f"{key[:-1]}{n}.{name}": f"{said} {n}" for n in range(size) for name, said in message.items()
                }
            else:
                content = {key: json.dumps([message | {"name": str(n)} for n in range(size)])}
            return SpanNormaliser([MAPPING]), span("s", content | {"gen_ai.operation.name": "chat"})

        assert_linear(lambda made: read(*made), make, 800)


def explain_passages(safe_text):
    found = {1: passages.words_of(safe_text), 2: passages.words_of(safe_text[1:]), 3: ["a"]}
    return list(passages.overlaps(found)), passages.shares_in_prompt(found, safe_text)


OF_STORED_TEXT = {
    "blame": has_terms,
    "check": lambda said: (MatchKeys(said), same_text(said, said + "."), list(first_difference(said, said + "."))),
    "explain": explain_passages,
    "search": lambda said: words.has_words(said, ["a"]),
    "wrap": lambda said: safe_text.wrapped(said, 80),
}


@pytest.mark.parametrize("name", OF_STORED_TEXT)
def test_what_commands_do_with_text(name):
    assert_linear_on_text(OF_STORED_TEXT[name], PHRASES, size=8_000, mixtures=10)


@pytest.mark.slow
@pytest.mark.parametrize("distinct", [7, 10**9])
def test_comparing_long_texts(distinct):
    def make(size):
        lines = [f"{n % distinct}\n" for n in range(size)]
        return "".join(lines), "".join(line if n % 50 else "changed\n" for n, line in enumerate(lines))

    assert_linear(lambda texts: comparison.changed_words(*texts), make, 170_000)
