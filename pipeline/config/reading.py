"""Turns a YAML file into a Document: anchors merged, references expanded, lines remembered."""

from pathlib import Path
from typing import Any

import yaml

from capybara_collector.pipeline.config.document import ConfigError, Document, KeyPath
from capybara_collector.pipeline.config.substitution import expand
from capybara_collector.pipeline.config.syntax import MERGE, Loader, scalar

MAX_BYTES = 4 << 20
MAX_VALUES = 100_000  # keys included, with aliases written out
MAX_DEPTH = 64

Entry = tuple[yaml.Node, yaml.Node]


def read(path: Path) -> Document:
    """Parse a configuration file. Raises ConfigError only if it is unreadable; `check` reports other problems."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than a configuration may be ({MAX_BYTES >> 20} MiB)")
    document = Document(str(path))
    try:
        if root := yaml.compose(content, Loader):
            document.data = _Reader(document).value(root, ())
    except yaml.MarkedYAMLError as error:
        document.add_problem((), _syntax_problem(error), error.problem_mark.line + 1 if error.problem_mark else 1)
    except yaml.reader.ReaderError as error:
        document.add_problem((), f"not UTF-8 text: {error.reason}", content.count(b"\n", 0, error.position) + 1)
    except RecursionError:
        document.add_problem((), f"nested more than {MAX_DEPTH} deep, or an alias holds itself")
    else:
        return document
    raise document.error()


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    """Describe a YAML error without quoting the line, which may hold a secret."""
    problem = error.problem or ""
    if "undefined alias" in problem:
        problem = "an alias with no anchor; put a value that starts with * in quotes"
    elif "'\\t'" in problem:
        problem = "found a tab; indent with spaces"
    elif "but got '{'" in problem:
        problem += '; inside { } or [ ], put "${...}" in quotes'
    context = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
    return f"not valid YAML: {problem}{context}"


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._count = 0

    def value(self, node: yaml.Node, place: KeyPath, written: bool = True) -> Any:
        """`written` is false inside what a reference yielded, which has no lines and is not expanded again."""
        self._count_against_limits(place, 1)
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, place).items()
            return {key: self._child(start, each, (*place, key), written) for key, (start, each) in entries}
        if isinstance(node, yaml.SequenceNode):
            return [self._child(each, each, (*place, i), written) for i, each in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        try:
            value = scalar(node)
        except (yaml.YAMLError, ValueError, LookupError, AttributeError):
            self._document.add_problem(
                place, "cannot be read by its YAML tag; put a value that starts with ! in quotes"
            )
            return node.value
        if isinstance(value, str):
            return self._expanded(value, place) if written and "$" in value else value
        if value is not None:
            self._document.texts[place] = node.value
        return value

    def _child(self, start: yaml.Node, node: yaml.Node, place: KeyPath, written: bool) -> Any:
        if written:
            self._document.lines[place] = start.start_mark.line + 1
        return self.value(node, place, written)

    def _entries(self, node: yaml.MappingNode, place: KeyPath) -> dict[str, Entry]:
        self._count_against_limits(place, len(node.value))
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.tag == MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(source, yaml.MappingNode):
                        merged = self._entries(source, place) | merged
                    else:
                        self._document.add_problem(place, "<< can merge only mappings", line)
            elif not isinstance(key, yaml.ScalarNode):
                self._document.add_problem(place, "a key must be plain text", line)
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                self._document.add_problem((*place, key.value), f"given twice, first on line {first}", line)
            else:
                own[key.value] = (key, value)
        return merged | own

    def _expanded(self, source: str, place: KeyPath) -> Any:
        try:
            text, whole = expand(source, lambda warning: self._document.warn(place, warning))
        except ValueError as error:
            self._document.add_problem(place, str(error))
            return source
        if "${" in source:
            self._document.references[place] = source
        if not whole:
            return text
        if not text:
            return None
        try:
            node = yaml.compose(text, Loader)
            if node is None or (isinstance(node, yaml.ScalarNode) and not _is_typed(node, text)):
                return text
        except yaml.YAMLError:
            return text
        trial = Document(self._document.name)
        value = _Reader(trial).value(node, place, written=False)
        if trial.problem_count:
            return text
        self._document.texts |= trial.texts | {place: text}
        return value

    def _count_against_limits(self, place: KeyPath, values: int) -> None:
        self._count += values
        if len(place) > MAX_DEPTH:
            raise RecursionError
        if self._count > MAX_VALUES:
            raise ConfigError(f"{self._document.name} holds more than {MAX_VALUES:,} keys and values, aliases included")


def _is_typed(node: yaml.ScalarNode, text: str) -> bool:
    """Whether all of the text is a number, a boolean or null: `12 #3` and `!x` are not."""
    return node.value == text.strip() and not node.tag.endswith((":str", ":merge"))
