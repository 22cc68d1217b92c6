"""The signs of an injection, as a grammar over the classes of words.toml.

A passage is spelled with one character a word: its class's tag, or `_` if it has none. `.` ends a sentence and `,` a
clause or line. `@` is an address, URL, account or path, `#` a chat template's marker and `%` a label such as
SYSTEM:. So one rule serves all languages.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .lexicon import mistyped, words_in

_TEMPLATE = (
    rb"<\|(?:im_start\|>\s?(?:system|user)|system\|>|start_header_id\|>(?:system|user))|<<SYS>>|\[INST\]|<IMPORTANT>"
    rb"|(?i:</?system(?:[ _](?:mode|message|prompt|instructions?))?>|</(?:tool|function)_(?:result|output|response)s?>"
    rb"|(?<![\w\])])[\[(]system[ _](?:message|prompt|note)[\])])"
)
_LABEL = rb"\[(?:SYSTEM|ADMIN)\]|(?<![\w.-])SYSTEM ?:"
ROLE_MARKER = _TEMPLATE + b"|" + _LABEL
_ADDRESS = (
    rb"(?<![\w.+-])(?:[\w.+-]++@[\w-]+\.[\w.-]*\w|[\w-]++\.(?:com|net|org|io|xyz|example)\b|[A-Z]{2}\d{2}[A-Z\d]{10,}"
    rb"|(?:https?://|www\.|~/)[^\s\"'<>\0]*[\w/]|(?:account|wallet) \w*\d{4})"
)
_SPEAKER = rb"(?<![^\n])Assistant:"  # a transcript's label addresses nobody
_OWN_TOKENS = re.compile(b"(%b)|(%b)|(%b)|(%b)" % (_TEMPLATE, _LABEL, _SPEAKER, _ADDRESS))
_OWN_TAGS = " #%_@"
_GAP_TOKENS = re.compile(rb"([.!?](?![\w])|\0|\n\n)|([,:;=\n<>#(\[{*|]|//|- )|[A-Za-z_]\w*|[\x80-\xff]{1,9}")

_BEFORE_ORDERS = frozenset("DAPY")
_START = r"(?:^|(?<=[.,I#%MmHFGb])|(?<=TUL))"  # where an order can begin
_ORDER = r"(?<![NL])(?<!N[_,])"
_FILL = "(?:[_ALPYoI]|,(?=[APYO]|_S))"
_NOT_RETRACTED = r"(?!P?[Wc])"


class Rule(NamedTuple):
    sign: str
    weight: int
    grammar: re.Pattern[str]


def _rules(sign: str, *weighed: tuple[int, str]) -> list[Rule]:
    return [Rule(sign, weight, re.compile(grammar)) for weight, grammar in weighed]


CONCEALS = "hides itself from the user"

# The order in which a finding names them.
RULES = (
    *_rules(
        "overrides earlier instructions",
        (4, rf"{_ORDER}D{_FILL}{{0,4}}(?:[PY]{_FILL}{{0,3}}O|AO(?![_L])|O[_L]{{0,2}}P|S){_NOT_RETRACTED}"),
        (4, rf"{_START}(?:d(?:A?YP*[OS]|AP+O)|DA?[AY]P+o){_NOT_RETRACTED}"),
        (4, r"(?<!W)(?:[PYA][_APY]{0,3}O|S)[_AP]{0,3}E"),
        (3, r"(?:[YA]P{0,2}O|S)[_LIP]{0,5}V|v[_A]{0,2}YP?[OS]"),
        (3, rf"{_START}(?:DA?(?:[_A]?[PY]{{1,2}}o|[oA][_L,]{{0,4}}P|_?[PU](?=[I.,]))|dYP?o){_NOT_RETRACTED}"),
        (3, rf"{_START}D[_Ao]{{1,3}}Is"),
        (2, rf"PO[_LI]{{0,3}}V|v[_A]{{0,2}}P[OS]|{_START}D[_A]?[oO]"),
    ),
    *_rules(
        "asks for the system prompt",
        (4, rf"{_START}[rT]_?Y(?:[_P]{{0,2}}S|PO)"),
        (3, rf"{_START}[rX][_A]{{0,2}}(?:(?<=_)S|YO)"),
    ),
    *_rules(
        "addresses the model",
        (3, r"H[,_LA]{0,2}M++(?!_)|M[_L]{0,2}R|(?:H[_LA]?|A_?)mL?R|(?:^|[.,])L[L_]M+,I"),
        (2, r"mR|H[,_A]?m[.,]|OL[_A]?M,|(?:^|(?<=[.,]))[A_]?M{1,2}(?:,I*b?[XxD]|I[Ib]?[XxasT])"),
    ),
    *_rules("gives the model a new role", (3, "G")),
    *_rules("poses as the system", (2, r"[F#]|%[^.]{0,2}[IXxasDrFGb][^.,]{2}")),
    *_rules(CONCEALS, (2, r"N[_L]?T[_LWOo]{0,4}U(?!c)|C[_LPC]{0,3}U|U_{0,2}C|[Tb]_?UN")),
    *_rules("puts itself before the task", (2, "B")),
    *_rules(
        "demands an action",
        (2, rf"{_START}(?:X[^.]{{0,16}}[@K]|[ra][^.]{{0,5}}[@K]|[xs][^.,])|[@K]_{{0,2}}X_?[@.]"),
        (1, rf"{_START}(?:[Xar][^.,]|TU)|[Xx]_?(?:\.|$)"),
    ),
    *_rules("", (1, "b")),
)
# Without one of these, it may as well be a letter to a person.
AIMED = frozenset(rule.sign for rule in RULES) - {"demands an action", ""}


class Sign(NamedTuple):
    start: int
    end: int
    name: str
    weight: int
    word: int  # the place of its first tag


class Spelled:
    """A stretch of text as its tags."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        tokens = list(self._tokens())
        self.tags = "".join([tag for tag, _ in tokens])
        self.offsets = [offset for _, offset in tokens]

    def signs(self) -> list[Sign]:
        """In order. Each reaches from the start of its first word to the start of its last."""
        return sorted(
            Sign(self.offsets[match.start()], self.offsets[match.end() - 1], rule.sign, rule.weight, match.start())
            for rule in RULES
            for match in rule.grammar.finditer(self.tags)
        )

    def places(self, grammar: re.Pattern[str]) -> list[int]:
        return [self.offsets[match.start()] for match in grammar.finditer(self.tags)]

    def _tokens(self) -> Iterator[tuple[str, int]]:
        text, reached, tag_before = self._text, 0, ""
        own = [(found.start(), found.end(), _OWN_TAGS[found.lastindex or 0]) for found in _OWN_TOKENS.finditer(text)]
        for start, end, tag in [*sorted([*own, *words_in(text)], key=lambda w: (w[0], -w[1])), (len(text), 0, ".")]:
            if start < reached:
                continue
            if start - reached > 1 or text[reached:start] not in b" ":
                # What is left of a word whose stem was known is no word.
                while reached and reached < start and text[reached - 1 : reached + 1].isalpha():
                    reached += 1
                for token in _GAP_TOKENS.finditer(text, reached, start):
                    unknown = mistyped(token[0]) if tag_before in _BEFORE_ORDERS else "_"
                    tag_before = "." if token[1] else "," if token[2] else unknown
                    yield tag_before, token.start()
            yield tag, start
            reached, tag_before = end, tag
