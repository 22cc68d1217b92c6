"""The rules that apply to one set of attribute keys.

A library writes the same keys on span after span, so the rules are matched against each set only once.
"""

from typing import Any

from ...pipeline.values import Attributes
from .rules import Mapping, RuleKind
from .sources import Getter, Source, find

_NAME = "@name"


class Layout:
    def __init__(self, mapping: Mapping, attributes: Attributes) -> None:
        # For each attribute in turn, the kind that each value gives, and the kind that any other gives.
        self._kinds: list[tuple[str, dict[str, RuleKind], RuleKind | None]] = []
        for rule in mapping.kind:
            if rule.attr not in attributes and rule.attr != _NAME:
                continue
            by_value = {value.lower(): rule.kind for value in rule.equals}
            if self._kinds and by_value and (last := self._kinds[-1])[0] == rule.attr and not last[2]:
                by_value |= self._kinds.pop()[1]
            self._kinds.append((rule.attr, by_value, None if by_value else rule.kind))

        self._fields: list[tuple[str, list[Getter]]] = [
            (name, [source.get for source in sources])
            for name, rules in mapping.fields
            if (sources := _found(rules, attributes))
        ]
        self.content: dict[str, list[Source]] = {
            name: sources for name, rules in mapping.content if (sources := _found(rules, attributes))
        }

    def kind(self, attributes: Attributes, name: str) -> RuleKind | None:
        for key, by_value, otherwise in self._kinds:
            if kind := otherwise or by_value.get(str(name if key == _NAME else attributes[key]).lower()):
                return kind
        return None

    def fields(self, attributes: Attributes) -> dict[str, Any]:
        """Each field's first value that is not empty or zero; failing that, a zero."""
        found = {}
        for name, getters in self._fields:
            for get in getters:
                if value := get(attributes):
                    found[name] = value
                    break
                if value == 0:
                    found[name] = value
        return found


def _found(rules: tuple[str, ...], attributes: Attributes) -> list[Source]:
    return [source for rule in rules if (source := find(rule, attributes))]
