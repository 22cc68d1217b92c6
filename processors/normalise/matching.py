"""Matches mapping rules against a span's attribute keys.

A library writes the same keys on span after span, so the rules are matched against each set only once.
"""

from typing import Any

from capybara_collector.pipeline.caches import BoundedCache
from capybara_collector.pipeline.values import Attributes
from capybara_collector.processors.normalise.inference import CallShapes, Inferred
from capybara_collector.processors.normalise.rules import Content, Fields, KindRule, Mapping, RuleKind, comparable
from capybara_collector.processors.normalise.sources import Getter, Source, find
from capybara_collector.processors.normalise.usage.places import UsagePlaces

_NAME = "@name"
_CACHE_BYTES = 16 * 2**20
_BYTES_PER_KEY = 300
_KINDS_KEPT = 64

_Getters = list[tuple[str, list[Getter]]]


class MatchedRules:
    """The mapping rules that apply to one set of attribute keys."""

    def __init__(self, mapping: Mapping, attributes: Attributes) -> None:
        self._kind_rules = [rule for rule in mapping.kind if rule.attr == _NAME or _has(attributes, rule.attr)]
        tested = {rule.attr for rule in self._kind_rules if rule.equals or rule.contains}
        self._kind_keys = sorted(tested & attributes.keys())
        self.content = _sources(mapping.content, attributes)
        fields, of_calls = _sources(mapping.fields, attributes), _sources(mapping.model_call_fields, attributes)
        self._fields, self._model_call_fields = _getters(fields), _getters(of_calls)
        named = {key for sources in fields.values() for source in sources for key in source.keys}
        self.usage = UsagePlaces(attributes, named)
        # Whole attributes only: parsing a long request for one more name would cost too much.
        self.models = [each.get for table in (fields, of_calls) for each in table.get("model", ()) if each.keys]
        self._kinds: dict[tuple[str, ...], RuleKind | None] = {}
        self._shapes: CallShapes | None = None

    def kind(self, attributes: Attributes, name: str) -> RuleKind | None:
        """The span's kind by the first rule that matches, or None."""
        values = name, *[str(attributes[key]) for key in self._kind_keys]
        if values in self._kinds:
            return self._kinds[values]
        fitting = (r.kind for r in self._kind_rules if _fits(r, name if r.attr == _NAME else attributes.get(r.attr)))
        kind = next(fitting, None)
        if len(self._kinds) < _KINDS_KEPT and sum(map(len, values)) < _BYTES_PER_KEY:
            self._kinds[values] = kind
        return kind

    def infer(self, attributes: Attributes, is_root: bool) -> Inferred | None:
        """The call that a span with no kind describes. A convention that names some other kind is believed."""
        if self._kind_keys:
            return None
        return self.shapes(attributes).infer(attributes, is_root, self._has_usage)

    def shapes(self, attributes: Attributes) -> CallShapes:
        self._shapes = self._shapes or CallShapes(attributes)
        return self._shapes

    def _has_usage(self, attributes: Attributes) -> bool:
        return {"input_tokens", "output_tokens"} <= self.fields(attributes).keys() or self.usage.is_stated(attributes)

    def fields(self, attributes: Attributes, of_model_call: bool = False) -> dict[str, Any]:
        """Each field's first value that is not empty or zero; failing that, a zero."""
        found: dict[str, Any] = {}
        for name, getters in self._fields + self._model_call_fields if of_model_call else self._fields:
            if name in found:
                continue
            for get in getters:
                if value := get(attributes):
                    found[name] = value
                    break
                if value == 0:
                    found[name] = value
        return found


class RuleMatcher:
    """Caches a mapping's MatchedRules for each set of attribute keys."""

    def __init__(self, mapping: Mapping) -> None:
        self.mapping = mapping
        self._known: BoundedCache[tuple[str, ...], MatchedRules] = BoundedCache(_CACHE_BYTES)

    def of(self, attributes: Attributes) -> MatchedRules:
        keys = tuple(attributes)
        known = self._known.get(keys)
        return known or self._known.keep(keys, MatchedRules(self.mapping, attributes), len(keys) * _BYTES_PER_KEY)


def _has(attributes: Attributes, key: str) -> bool:
    return any(each.startswith(key[:-1]) for each in attributes) if key.endswith(".*") else key in attributes


def _fits(rule: KindRule, value: Any) -> bool:
    if not (rule.equals or rule.contains):
        return True
    text = comparable(str(value))
    return text.strip('"').strip() in rule.equals or any(part in text for part in rule.contains)


def _sources(table: Fields | Content, attributes: Attributes) -> dict[str, list[Source]]:
    found = {name: [source for rule in rules if (source := find(rule, attributes))] for name, rules in table}
    return {name: sources for name, sources in found.items() if sources}


def _getters(table: dict[str, list[Source]]) -> _Getters:
    return [(name, [source.get for source in sources]) for name, sources in table.items()]
