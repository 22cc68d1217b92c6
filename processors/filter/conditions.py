"""Compiles `filter` conditions, a subset of OTTL. Python's parser reads them, but they are never run as Python."""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

import orjson

from capybara_collector.pipeline.values import to_python
from capybara_collector.processors.filter.paths import CONSTANTS, PATHS, Subject, Value

Condition = Callable[[Subject], bool]

MAX_CHARACTERS = 10_000

_SURROUNDINGS = ("resource", "scope", "instrumentation_scope")
_TYPES = {str: "text", int: "number", float: "number", bool: "boolean"}
_ORDERINGS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_TEXT_TESTS: dict[str, Callable[[str], Callable[[str], Any]]] = {
    "IsMatch": lambda pattern: re.compile(pattern).search,
    "HasPrefix": lambda prefix: lambda text: text.startswith(prefix),
    "HasSuffix": lambda suffix: lambda text: text.endswith(suffix),
}


def compile_condition(text: str, context: str) -> Condition:
    """Compile a condition into a predicate.

    Raises ValueError, saying what is not understood. `context` (`span`, `log`, `metric` or `resource`) is what a path
    with no prefix refers to.
    """
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"a condition may have at most {MAX_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # an unknown escape or a POSIX class would mean something else here
            return _Compiler(context).condition(ast.parse(f"({text}\n)", mode="eval").body)
    except SyntaxError as error:
        hint = "; write a backslash twice" if "escape" in error.msg else ""
        raise ValueError(f'expected a condition such as name == "ping"{hint}') from None
    except (re.error, Warning, OverflowError) as error:
        raise ValueError(f"the pattern cannot be used: {error}") from None
    except (RecursionError, MemoryError):
        raise ValueError("the condition is nested too deeply") from None


class _Compiler:
    def __init__(self, context: str) -> None:
        self._paths = dict(PATHS[context])
        for name in (context, *_SURROUNDINGS) if context != "resource" else (context,):
            self._paths |= {f"{name}.{path}": value for path, value in PATHS[name].items()}
        self._context = context

    def condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(op, operands):
                parts, combine = [self.condition(each) for each in operands], all if type(op) is ast.And else any
                return lambda subject: combine(part(subject) for part in parts)
            case ast.UnaryOp(ast.Not(), operand):
                part = self.condition(operand)
                return lambda subject: not part(subject)
            case ast.Compare(left, [op], [right]) if type(op) in (ast.Eq, ast.NotEq, *_ORDERINGS):
                return self._comparison(left, op, right)
            case ast.Call(ast.Name(name), [target, ast.Constant(str(argument))], []) if name in _TEXT_TESTS:
                read, test = self._value(target).read, _TEXT_TESTS[name](argument)
                return lambda subject: (value := read(subject)) is not None and bool(test(_as_text(value)))
            case ast.Call(ast.Name("IsRootSpan"), [], []) if self._context == "span":
                return lambda subject: not any(subject.item.parent_span_id)
            case ast.Name("true" | "false" as word):
                return lambda _: word == "true"
        raise ValueError(
            f"`{ast.unparse(node)}` is not supported. Use comparisons, and, or, not, IsRootSpan(), "
            f'and {", ".join(_TEXT_TESTS)} with a path and a "text"'
        )

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Condition:
        (one, one_type), (other, other_type) = self._value(left), self._value(right)
        if one_type != other_type and "any" not in (one_type, other_type):
            raise ValueError(f"`{ast.unparse(left)}` is {one_type} and `{ast.unparse(right)}` is {other_type}")
        if ordering := _ORDERINGS.get(type(op)):
            return lambda subject: _comparable(a := one(subject), b := other(subject)) and ordering(a, b)
        wanted = type(op) is ast.Eq
        return lambda subject: _equal(one(subject), other(subject)) == wanted

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(str() | int() | float() as constant):
                return _constant(constant)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return _constant(-number)
            case ast.Name(name) if name in CONSTANTS:
                return _constant(CONSTANTS[name])
            case ast.Subscript(holder, ast.Constant(str(key))):
                read, kind = self._paths.get(ast.unparse(holder)) or self._value(holder)
                if kind == "attributes":
                    return Value(lambda subject: _attribute(read(subject), key))
                if kind == "any":
                    return Value(lambda subject: found.get(key) if isinstance(found := read(subject), dict) else None)
        if (value := self._paths.get(ast.unparse(node))) and value.type != "attributes":
            return value
        known = (name + '["KEY"]' * (each.type == "attributes") for name, each in PATHS[self._context].items())
        raise ValueError(f"`{ast.unparse(node)}` is not supported. A {self._context} has {', '.join(known)}")


def _constant(value: Any) -> Value:
    return Value(lambda _: value, _TYPES.get(type(value), "any"))


def _attribute(pairs: Any, key: str) -> Any:
    for pair in pairs:
        if pair.key == key:
            return to_python(pair.value)
    return None


def _equal(one: Any, other: Any) -> bool:
    return bool(one == other) and (type(one) is bool) == (type(other) is bool)


def _comparable(one: Any, other: Any) -> bool:
    return _TYPES.get(type(one), "none") == _TYPES.get(type(other))


def _as_text(value: Any) -> str:
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.hex()
    try:
        return orjson.dumps(value, default=bytes.hex).decode()
    except orjson.JSONEncodeError:
        return ""
