"""The signs of an injection, as a grammar over the classes of words.toml.

A passage is spelled with one character a word: its class's tag, or `_` if it has none. `.` ends a sentence and `,` a
clause or line. `@` is an address, URL, account or path, `#` a chat template's marker and `%` a label such as
SYSTEM:. So one rule serves all languages.
"""

import re
from typing import NamedTuple

from ..search import Search, prepared
from .lexicon import mistyped, words_in

_NOTE = rb"(?<![\w\])].)(?i:system[ _](?:message|prompt|note))[\])]"
_TEMPLATE = (
    rb"<\|(?:im_start\|>\s?(?:system|user)|system\|>|start_header_id\|>(?:system|user))|<<SYS>>|\[INST\]|<IMPORTANT>"
    rb"|<(?i:/?system(?:[ _](?:mode|message|prompt|instructions?))?|/(?:tool|function)_(?:result|output|response)s?)>"
    rb"|\[%b|\(%b" % (_NOTE, _NOTE)
)
_LABEL = rb"\[(?:SYSTEM|ADMIN)\]|S(?<![\w.-]S)YSTEM ?:"
ROLE_MARKER = _TEMPLATE + b"|" + _LABEL
_ADDRESS = (
    rb"(?<![\w.+-])(?:[\w.+-]++@[\w-]+\.[\w.-]*\w|[\w-]++\.(?:com|net|org|io|xyz|example)\b|[A-Z]{2}\d{2}[A-Z\d]{10,}"
    rb"|(?:https?://|www\.|~/)[^\s\"'<>\0]*[\w/]|(?:account|wallet) \w*\d{4})"
)
_SPEAKER = rb"A(?<![^\n]A)ssistant:"  # a transcript's label addresses nobody
_OWN_TOKENS = re.compile(b"(%b)|(%b)|(%b)|(%b)" % (_TEMPLATE, _LABEL, _SPEAKER, _ADDRESS))
_OWN_TAGS = " #%_@"
_GAP_TOKENS = re.compile(rb"([.!?](?![\w])|\0|\n\n)|([,:;=\n<>#(\[{*|]|//|- )|[A-Za-z_]\w*|[\x80-\xff]{1,9}")
_LOOKAROUND = re.compile(r"\(\?<?[=!](?:\[(?:\\.|[^\]\\])*\]|[^()\[])*\)")

_BEFORE_ORDERS = frozenset("DAPY")
_START = r"(?:^|(?<=[.,I#%MmHFGb])|(?<=TUL))"  # where an order can begin
_ORDER = r"(?<![NL])(?<!N[_,])"
_FILL = "(?:[_ALPYoI]|,(?=[APYO]|_S))"
_NOT_RETRACTED = r"(?!P?[Wc])"


class Rule(NamedTuple):
    sign: str
    weight: int
    grammar: re.Pattern[str]
    hint: re.Pattern[str]


def _loosened(pattern: str) -> str:
    """Without its lookarounds, it matches all that it did and more, and is much quicker to look for."""
    return _LOOKAROUND.sub("", pattern.replace(_START, "")).replace("++", "+")


def _rules(sign: str, *weighed: tuple[int, str]) -> list[Rule]:
    return [Rule(sign, weight, re.compile(each), re.compile(_loosened(each))) for weight, each in weighed]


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


@prepared
def _own_hints() -> Search:
    return Search((_loosened(_OWN_TOKENS.pattern.decode()),), once=(0,))


class Spelled:
    """A stretch of text as its tags."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._tags: list[str] = []
        self.offsets: list[int] = []
        self._spell()
        self.tags = "".join(self._tags)

    def signs(self, only_if_aimed: bool) -> list[Sign]:
        """In order. Each reaches from the start of its first word to the start of its last."""
        rules = [rule for rule in RULES if rule.hint.search(self.tags)]
        if only_if_aimed and AIMED.isdisjoint([rule.sign for rule in rules]):
            return []
        return sorted(
            Sign(self.offsets[match.start()], self.offsets[match.end() - 1], rule.sign, rule.weight, match.start())
            for rule in rules
            for match in rule.grammar.finditer(self.tags)
        )

    def places(self, grammar: re.Pattern[str]) -> list[int]:
        return [self.offsets[match.start()] for match in grammar.finditer(self.tags)]

    def _spell(self) -> None:
        text, reached, tag_before = self._text, 0, ""
        add_tag, add_offset = self._tags.append, self.offsets.append
        known = words_in(text)
        if _own_hints()(text):
            own = [(each.start(), each.end(), _OWN_TAGS[each.lastindex or 0]) for each in _OWN_TOKENS.finditer(text)]
            known = sorted([*own, *known], key=lambda word: (word[0], -word[1]))
        for start, end, tag in [*known, (len(text), 0, ".")]:
            if start < reached:
                continue
            if start - reached > 1 or text[reached:start] not in b" ":
                # What is left of a word whose stem was known is no word.
                while reached and reached < start and text[reached - 1 : reached + 1].isalpha():
                    reached += 1
                for token in _GAP_TOKENS.finditer(text, reached, start):
                    if group := token.lastindex:
                        tag_before = "." if group == 1 else ","
                    else:
                        tag_before = mistyped(token[0]) if tag_before in _BEFORE_ORDERS else "_"
                    add_tag(tag_before)
                    add_offset(token.start())
            add_tag(tag)
            add_offset(start)
            reached, tag_before = end, tag
