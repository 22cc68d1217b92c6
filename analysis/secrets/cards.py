"""Card numbers: what they look like, and what tells them from other long numbers."""

import re

_PLAIN = r"\d{13,19}"
_GROUPED = r"\d{4}[ .-](?:\d{6}[ .-]\d{4,5}|\d{4}[ .-]\d{4}[ .-]\d{1,4})"
_DIGITS = rf"(?:{_PLAIN}|{_GROUPED})"

# Not joined to a word, a fraction or more digits. A 19-digit number ends in a short fifth group.
NUMBER = (
    rf"(?=[2-6])(?<![\w+])(?<!\d\.)(?<![\w]-)(?<![\s:,\[]-)"
    rf"(?:\d{{4}}(?:[ -]\d{{4}}){{3}}[ -]\d{{3}}|{_DIGITS})(?!\w|\.\d|-\w)"
)
GATE = r"[2-6]\d{3}(?:\d{9}|[ .-]\d{4}[ .\d-]{6})"
# In protobuf the byte before a string is its length, which may read as a digit or a point.
CANDIDATE = r"(?:^|[^\d.]|[^\d][\d.]|u[0-9a-fA-F]{4}\.?)" + GATE

# Each issuer's prefixes, the lengths that it issues, and those that it may but seldom does.
_ISSUERS = [
    (re.compile(prefix), usual, rare)
    for prefix, usual, rare in (
        ("4", (16,), (13, 19)),  # Visa
        ("5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720", (16,), ()),  # Mastercard
        ("3[47]", (15,), ()),  # American Express
        ("6011|64[4-9]|65|62", (16,), (17, 18, 19)),  # Discover, UnionPay
        ("352[89]|35[3-8]", (16,), (17, 18, 19)),  # JCB
        ("30[0-5]|3[689]", (14,), (16,)),  # Diners Club
        ("220[0-4]", (16,), (19,)),  # Mir
        ("5018|5020|5038|5893|6304|6759|676[1-3]", (16,), (13, 14, 15, 17, 18, 19)),  # Maestro
    )
]
_CARD_WORD = re.compile(r"card|visa|amex|maestro|unionpay|credit|debit|(?<![a-z])(?:cc|pan)(?![a-z])", re.IGNORECASE)
_ID_NAME = re.compile(r"(?:(?<![A-Za-z])(?i:ids?|uid|hash|sha|seed|nonce|ean|gtin|isbn)|[a-z](?:Id|ID)s?)\W{0,6}$")
_GROUP_BEFORE = re.compile(r"(?<![\w/:.-])(?:[A-Z]{2}\d\d|\d{4}) $")
_CONTEXT = 40


def names_an_id(text: str) -> bool:
    """Whether a number that follows `text`, or has it as its key, is said to be something other than a card."""
    return bool(_ID_NAME.search(text)) and not _CARD_WORD.search(text)


def length_of_card(match: re.Match[str]) -> int:
    """How much of the match is a card number: all, none, or all but a last group that is its security code."""
    number, before = match["secret"], match.string[max(0, match.start() - _CONTEXT) : match.start()]
    named = bool(_CARD_WORD.search(before))
    if names_an_id(before) or (not named and not number.isdigit() and _in_longer_number(match, before)):
        return 0
    readings = (number, number[:-4]) if len(number) == 23 else (number,)
    return next((len(each) for each in readings if _is_card(each, named)), 0)


def _in_longer_number(match: re.Match[str], before: str) -> bool:
    after = match.string[match.end() : match.end() + 6]
    return " " in match[0] and bool(_GROUP_BEFORE.search(before) or re.match(r" \d{4}(?![\d/-])", after))


def _is_card(number: str, named: bool) -> bool:
    digits = re.sub(r"\D", "", number)
    if len(set(number) - set(digits)) > 1:
        return False
    # Barcodes and snowflake ids have the rare lengths, so those need a sign that they are cards.
    rare_counts = named or digits != number
    return _luhn(digits) and any(
        prefix.match(digits) and (len(digits) in usual or (rare_counts and len(digits) in rare))
        for prefix, usual, rare in _ISSUERS
    )


def _luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) << (i & 1), 10)) for i, digit in enumerate(reversed(digits))) % 10 == 0
