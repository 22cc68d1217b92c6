import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capybara_collector.analysis.secrets.leaks import default_scanner, secrets_of
from capybara_collector.pipeline.batch import Batch, DataType
from tests.support.fake_secrets import AWS, CARD, GITHUB, KEY_LINES, PRIVATE_KEY, TOKENS, noise
from tests.support.otlp import event, logs, span, traces


def found(value, key="note"):
    return secrets_of(Batch(DataType.TRACES, traces(span("s", {key: value})), "otlp").views[0])


def mask(text):
    return default_scanner().mask(text.encode()).decode()


@pytest.mark.parametrize(("kind", "head", "rest"), TOKENS, ids=[token[0] for token in TOKENS])
def test_a_secret_is_found_however_it_is_written(kind, head, rest):
    secret = head + rest
    nested = json.dumps({"result": json.dumps({"log": f"línea\n{secret}\n密钥{secret}"})})
    escaped = '"' + "".join(f"\\u{ord(character):04x}" for character in secret) + '"'
    for text in (secret, f"Use {secret}.", nested, nested.replace("/", "\\/"), escaped):
        assert found(text) == [(kind, head, secret)]
    assert mask(f"Use {secret}.") == f"Use [REDACTED:{kind}]."
    assert json.loads(json.loads(mask(nested))["result"]) == {"log": f"línea\n[REDACTED:{kind}]\n密钥[REDACTED:{kind}]"}


def test_every_secret_of_a_span_or_log_event_is_listed_once():
    assert [secret.text for secret in found([AWS, {"k": GITHUB}, AWS, int(CARD)])] == [AWS, GITHUB, CARD]
    view = Batch(DataType.LOGS, logs(event("e", {"text": AWS}, span="s")), "otlp").views[0]
    assert [secret.kind for secret in secrets_of(view)] == ["aws_access_key"]


def test_the_length_before_a_string_does_not_hide_its_first_word():
    for length in [*range(40, 130), 46 * 128, 53 * 128]:
        assert [len(found(secret + " ".ljust(length - len(secret), "."))) for secret in (CARD, AWS)] == [1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1111",
        "5555-5555-5555-4444",
        "3782 822463 10005",
        "378282246310005",
        "2223003122003222",
        "6011111111111117",
        "30569309025904",
    ],
)
def test_cards_in_their_usual_groupings(text):
    assert (
        mask(f"pay with {text} 12/29 or {text}.") == "pay with [REDACTED:card_number] 12/29 or [REDACTED:card_number]."
    )


def test_a_card_is_found_before_its_security_code_and_in_a_rare_length_when_named():
    assert mask("4111 1111 1111 1111 737") == "[REDACTED:card_number] 737"
    assert mask("Visa 4222222222222") == "Visa [REDACTED:card_number]"


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111112",
        "1111111111111117",
        "411111111111116",
        "barcode 4222222222222",
        *(
            form.format(CARD)
            for form in ("0.{}", "{}.5", "9{}", "{}00000", "a3f{}", "{}e9", "ord-{}", "run_{}", "-{}x")
        ),
        f'{{"order_id": {CARD}}}',
        "DE89 4111 1111 1111 1111 00",
        "Write to ana@example.com or call +1 415 555 0134.",
        "AWS keys start with AKIA, and OpenAI's with sk-proj-.",
        "sk-ant-your-api-key-goes-right-here ghp_" + "x" * 36,
        "task-" + noise(40),
        "if text.startswith('-----BEGIN RSA " + "PRIVATE KEY-----'): load_pem_private_key(text)",
        "Authorization: Bearer $TOKEN, or Bearer YOUR_ACCESS_TOKEN_GOES_HERE",
        "postgres://app:${PASSWORD}@db/x and https://example.com:8080/a@b",
    ],
)
def test_what_only_looks_like_a_secret_is_left(text):
    assert (found(text), mask(text)) == ([], text)


def test_an_id_attribute_is_no_card():
    assert found(CARD, "order.id") == found(int(CARD), "orderId") == []
    assert len(found(CARD, "card.id")) == 1


@pytest.mark.parametrize(
    "text",
    [
        PRIVATE_KEY[:300],
        PRIVATE_KEY.replace("\n", "\r\n"),
        PRIVATE_KEY.replace("\n", " "),
        PRIVATE_KEY.replace("\n", "\\n"),
        "\n".join(f"{n:6}→{line}" for n, line in enumerate(PRIVATE_KEY.splitlines())),
        json.dumps(PRIVATE_KEY.splitlines(keepends=True), indent=2),
    ],
    ids=["cut off", "crlf", "spaces", "escaped", "numbered", "list of lines"],
)
def test_no_line_of_a_private_key_is_left(text):
    masked = json.loads(mask(json.dumps({"key": text, "after": 1})))
    assert masked["after"] == 1
    assert "[REDACTED:private_key]" in masked["key"]
    assert not any(line[:6] in masked["key"] for line in KEY_LINES)


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        ("postgres://app:{}@db:5432/shop", "password"),
        ("curl -H 'Authorization: Bearer {}' x", "authorization"),
        ('{{\\"authorization\\": \\"Basic {}\\"}}', "authorization"),
        ("x-api-key: {}", "api_key"),
        ("aws_secret_access_key = {}", "aws_secret_key"),
        ('"SecretAccessKey": "{}",', "aws_secret_key"),
    ],
)
def test_credentials_known_by_their_context_are_masked_but_are_no_leak(form, kind):
    assert mask(form.format(noise(40))) == form.format(f"[REDACTED:{kind}]")
    assert found(form.format(noise(40))) == []


def opened(value):
    """A value with each string that holds JSON decoded too."""
    if isinstance(value, list):
        return [opened(item) for item in value]
    if isinstance(value, dict):
        return {key: opened(json.loads(item) if key == "json" else item) for key, item in value.items()}
    return value


FILLER = st.text('\\"{}[]:, \n/é😀', max_size=5)
LEAVES = st.one_of(
    st.sampled_from([int(CARD), 1.5, None, True]),
    st.builds("{} {} {}".format, FILLER, st.sampled_from([AWS, CARD, PRIVATE_KEY, GITHUB]), FILLER),
)
DOCUMENTS = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from("ab"), inner)
        | st.builds(
            lambda value, indent: {"json": json.dumps([value], indent=indent)}, inner, st.sampled_from([None, 1])
        )
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(DOCUMENTS, st.booleans())
def test_masking_leaves_json_valid_at_every_depth(document, ascii_only):
    masked = mask(json.dumps([document], ensure_ascii=ascii_only))
    assert not any(secret in masked for secret in (AWS, CARD, GITHUB, KEY_LINES[1]))
    assert mask(masked) == masked

    def outline(value):
        if isinstance(value, dict):
            return {key: outline(item) for key, item in value.items()}
        return [outline(item) for item in value] if isinstance(value, list) else type(value)

    assert outline(opened(json.loads(masked))) == outline(opened([document]))
