"""Credentials that are recognised by their name or position, and what only looks like one."""

import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capybara_collector.analysis.secrets.scanner import MASK
from tests.analysis.test_secrets import found, mask
from tests.processors.test_redact import DROP, attributes, redacted, shown
from tests.support.fake_secrets import AWS, CARD, GITHUB, PRIVATE_KEY, TOKENS, noise
from tests.support.linear_time import assert_linear_on_text
from tests.support.otlp import event, logs, span, traces

HIDDEN = "[REDACTED:value]"
PASSWORD, WORD, KEY = "Tr0ub4dor!3", "swordfish", noise(32)

# § stands for the credential.
WITH_ANY_PASSWORD = r"""
{"user": "ana", "password": "§", "n": 1}
{"client_secret":"§"}
{'dbPassword': '§'}
{"password": {"value": "§"}}
connect(host='db', password='§')
Settings(password=SecretStr('§'))
password: str = "§"
os.environ["DB_PASSWORD"] = "§"
'password' => '§',
user.setPassword("§");
requests.get(url, auth=("ana", "§"))
db:⏎  password: §⏎  port: 1
db:⏎  password: |⏎    §⏎
[db]⏎password = §⏎
spring.datasource.password=§
DB_PASSWORD=§⏎DB_PORT=1
export PGPASSWORD='§'
docker run -e MYSQL_ROOT_PASSWORD=§ mysql
ENV DB_PASSWORD §⏎
<password>§</password>
<wsse:Password Type="text">§</wsse:Password>
<add key="SmtpPassword" value="§"/>
<property name="password">§</property>
<name>db.password</name><value>§</value>
Server=db;User Id=sa;Password=§;Encrypt=true
host=db password=§ dbname=shop
jdbc:mysql://db/shop?user=ana&password=§&ssl=1
redis://:§@cache:6379/0
ana:§@tcp(db:3306)/shop
user%5Bpassword%5D=§&commit=1
migrate --db-password § --fast
migrate --db-password=§ --fast
["migrate", "--password", "§"]
java -Ddb.password=§ -jar a.jar
curl -s -u ana:§ https://example.com
['curl', '-u', 'ana:§', 'https://example.com']
mysql -h db -uroot -p§ shop
sshpass -p '§' ssh db
docker login -u ana -p § example.com
redis-cli -h cache -a § ping
echo § | sudo -S ls
openssl pkcs12 -passin pass:§ -in a
- name: DB_PASSWORD⏎  value: §⏎
{"name": "DB_PASSWORD", "value": "§"}
{"value": "§", "name": "DB_PASSWORD"}
ParameterKey=DBPassword,ParameterValue=§
CREATE USER ana IDENTIFIED BY '§';
ALTER ROLE ana WITH PASSWORD '§';
machine example.com login ana password §
db:5432:shop:ana:§
Cookie: sid=§; other=§
Set-Cookie: sid=§; Path=/; HttpOnly
cookies={'sid': '§'}
**Password:** §⏎
name,password,role⏎ana,§,admin⏎bob,§,guest
| name | password |⏎|---|---|⏎| ana | § |⏎
INSERT INTO users (name, password) VALUES ('ana', '§'), ('bob', '§');
kind: Secret⏎data:⏎  dsn: §⏎type: Opaque⏎---⏎kind: ConfigMap⏎data:⏎  mode: fast
{"Type": "SecureString", "Value": "§"}
const DB_PASSWORD: &str = "§";
~ password = "§" -> "§"
Content-Disposition: form-data; name="password"⏎⏎§⏎--end
{"element": "Password field", "ref": "e7", "text": "§"}
{"name": "sid", "value": "§", "domain": "example.com", "path": "/"}
curl -u 'ana':'§' example.com
keytool -list -storepass § -v
ENV NPM_ACCESS_TOKEN §⏎
aws configure set aws_secret_access_key § --profile ci
setx OPENAI_API_KEY §
set -gx CLIENT_SECRET §
variable "db_password" {⏎  type = string⏎  default = "§"⏎}
db_password:⏎  description: For the shop⏎  default: "§"⏎
{&quot;password&quot;:&quot;§&quot;,&quot;n&quot;:1}
connect(password=&#39;§&#39;)
&lt;password&gt;§&lt;/password&gt;
password <- "§"
"""
WITH_A_KEY = r"""
GET /v1?api_key=§&page=2
GET /maps?key=§
https://example.com/?next=%2Fa%3Faccess_token%3D§%26b%3D1
https://b.s3.amazonaws.com/a?X-Amz-Expires=60&X-Amz-Signature=§
https://a.blob.core.windows.net/c?sv=2022&sig=§&se=1
https://storage.googleapis.com/b/a?X-Goog-Signature=§
https://§@github.com/a/b.git
AccountName=a;AccountKey=§==;EndpointSuffix=x
{"token": "§"}
{"Authorization": ["Bearer §"]}
[('X-Api-Key', '§')]
map[Authorization:[Bearer §] Host:[a]]
Authorization: §
Authorization: Digest username="§", response="§"
PRIVATE-TOKEN: §
STRIPE_KEY=§
API key: §
//registry.example.com/:_authToken=§
npm config set //registry.example.com/:_authToken=§
my password is § now
dotnet user-secrets set "Db:Password" "§"
The password for admin is §.
{"密码": "§", "DB_PASSWORD_REPLICA": "§"}
['sync', '-u', 'ana', '-p', '§']
"""
LOOK_ALIKES = r"""
{"max_tokens": 1024, "token_count": 7, "prompt_tokens": 12, "eos_token": "</s>"}
{"next_page_token": "§", "nextToken": "§", "continuationToken": "§"}
GET /items?pageToken=§&limit=5
{"key": "§", "cache_key": "§", "idempotency_key": "§", "public_key": "§"}
{"token": "Hello", "logprob": -0.1}, {"token": 50256}
{"type": "thinking", "signature": "§"}
{"session_id": "§"}
{"password": null, "secret": true, "api_key": ""}
{"password": {"type": "string", "description": "Their password"}, "required": ["password", "user"]}
{"password": ["This field is required."]}
{"password": "must be at least 8 characters"}
{"prompt": "Enter your password:", "next": "x"}
{"api_key": "<your-key>", "password": "********", "secret": "${SECRET}", "apiKey": "YOUR_API_KEY"}
{"api_key": "OPENAI_API_KEY", "private_key": "~/.ssh/id_rsa", "access_token": "sk-...abcd"}
DB_PASSWORD=$DB_PASSWORD API_KEY=$(cat key) TOKEN={{ token }} PWD=/home/ana
password = os.environ["DB_PASSWORD"]
    password = getpass("Password: ")
client = OpenAI(api_key=api_key, token=self.token, password=pw)
def login(user: str, password: str, token: Optional[str] = None):
  password: string;
    password: The password of the user.
const token = await getToken();
if password == other:
headers = {"Authorization": f"Bearer {token}", "Cookie": cookie}
print("password=" + password + "!")
usage: login [--password PASSWORD] [--token TOKEN]
Use --password to set it, or docker login --password-stdin.
mysql -u root -p shop; mkdir -p build; docker run -u 1000:1000 -p 80:80 app
The password is incorrect. Reset your password: click the link.
Basic authorization uses a bearer token.
postgres://app:${PASSWORD}@db/x
{"next-auth": "5.0.0-beta.25", "authorization": "pending", "mnemonic": "ADD", "SECRET_ARN": "§"}
src/password:12:import x⏎--- PASS: TestLogin2FA
secretKeyRef:⏎  name: db-secret⏎  key: password
connect(password=db_pass2, port=1)
variable "db_password" {⏎  type = string⏎  default = null⏎}⏎output "password" {⏎  value = var.db_password⏎}
{&quot;password&quot;:&quot;&quot;,&quot;user&quot;:&quot;ana&quot;}
Use config set password to change it.
login &lt;password&gt; or token := <-tokens
| Column | Type |⏎|---|---|⏎| password | text |⏎| salt | bytea |
"""


def lines(text):
    return [line.replace("⏎", "\n") for line in text.strip("\n").split("\n")]


def spellings(text):
    """As it is, inside JSON once and twice, and as Go, Gson and .NET escape it."""
    once = json.dumps({"a": text, "z": 1})
    numbered = "".join(f"\\u{ord(c):04x}" if c in "\"'<>&=" else json.dumps(c)[1:-1] for c in text)
    return [
        (text, lambda masked: masked),
        (once, lambda masked: json.loads(masked)["a"]),
        (json.dumps([once]), lambda masked: json.loads(json.loads(masked)[0])["a"]),
        (f'["{numbered}"]', lambda masked: json.loads(masked)[0]),
    ]


CASES = [(form, secret) for form in lines(WITH_ANY_PASSWORD) for secret in (PASSWORD, WORD, KEY)]
CASES += [(form, KEY) for form in lines(WITH_A_KEY)]


def test_a_credential_and_nothing_else_is_masked_at_every_depth():
    wrong = []
    for form, secret in CASES:
        for text, read in spellings(form.replace("§", secret)):
            masked = mask(text)
            if MASK.sub("§", read(masked)) != form.replace("§==", "§") or mask(masked) != masked or found(text):
                wrong.append((text, masked))
                break
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("form", ["git config --global github.token §", "proxy_set_header X-Api-Key §;"])
def test_a_short_token_is_masked_where_a_command_sets_it(form):
    assert MASK.sub("§", mask(form.replace("§", "a1b2c3d4"))) == form
    assert mask(plain := form.replace("§", "first")) == plain


def test_look_alikes_are_left():
    texts = [text for line in lines(LOOK_ALIKES) for text, _ in spellings(line.replace("§", KEY))]
    assert [mask(text) for text in texts if mask(text) != text] == []


@pytest.mark.parametrize("password", ['a"b\\c9', "it's {a9", "two words", ",:9]}x", "é密9", "a&b=c;d=e"])
def test_a_quoted_password_may_hold_anything(password):
    for text, read in spellings(json.dumps({"password": password, "z": "kept"})):
        assert json.loads(read(mask(text))) == {"password": "[REDACTED:password]", "z": "kept"}


def test_a_credential_that_is_a_number_becomes_zero(tmp_path):
    assert mask('{"password": 90210, "cvv":737, "pin": 13}') == '{"password": 0, "cvv":0, "pin": 13}'
    sent = {"db.password": 90210, "card.pin": 4821, "token": 50256, "has_password": True}
    assert attributes(tmp_path, sent) == sent | {"db.password": 0, "card.pin": 0}


def test_attributes_are_masked_by_their_key_and_their_neighbours(tmp_path):
    def sent(secret, argument):
        return {
            "db.password": secret,
            "http.request.header.x-api-key": [secret],
            "config": {"auth": {"client_secret": secret, "user": "ana"}, "password": {"value": secret, "type": "text"}},
            "process.command_args": ["migrate", "--password", argument, "--fast"],
            "mysql": ["mysql", "-h", "db", f"-p{argument}"],
            "env": [{"name": "DB_PASSWORD", "value": argument}, {"name": "DB_HOST", "value": "db"}],
            "gen_ai.usage.input_tokens": 7,
            "page_token": KEY,
            "session.id": KEY,
            "api_key": "${KEY}",
        }

    expected = sent(HIDDEN, "[REDACTED:password]")
    for key, value in sent(WORD, WORD).items():
        assert attributes(tmp_path, {key: value}) == {key: expected[key]}
    for request in (traces(span("s", sent(WORD, WORD))), logs(event("e", sent(WORD, WORD), span="s"))):
        batch = redacted(tmp_path, request, before=["normalise"])
        assert WORD not in repr(batch.wire) + shown(batch.views)
        assert redacted(tmp_path, batch.request).wire == batch.wire


@pytest.mark.parametrize("settings", [{}, DROP])
def test_the_stored_digest_says_nothing_of_a_masked_password(tmp_path, settings):
    def digests(request):
        return [view.step.digest for view in redacted(tmp_path, request, settings, ["normalise"]).views]

    for make in (lambda text: traces(span("s", {"a": text})), lambda text: logs(event("e", {"a": text}, span="s"))):
        one, other, plain = (digests(make(text)) for text in ("PASSWORD=one", "PASSWORD=two", "other"))
        assert one == other != plain


@pytest.mark.parametrize("before", ["", "a", "ab", "user:"])
@pytest.mark.parametrize("secret", [AWS, GITHUB, "sk-" + noise(48), PRIVATE_KEY])
def test_a_known_key_is_found_inside_base64(before, secret):
    data = f"{before} {secret}\n".encode()
    for encoded in (base64.b64encode(data), base64.urlsafe_b64encode(data), base64.encodebytes(data).strip()):
        text = f"data: {encoded.decode()} end"
        assert [each.text for each in found(text)] == [secret]
        assert MASK.sub("§", mask(text)) == "data: § end"


def test_an_image_is_left():
    image = base64.b64encode(random.Random(0).randbytes(1 << 20)).decode()
    assert mask(image) == image


def test_ids_that_pass_a_cards_check_by_chance_are_left(tmp_path):
    pick = random.Random(0)
    ids = [pick.randrange(4 * 10**15, 56 * 10**14) for _ in range(300)]
    assert sum(mask(f"card {each}") != f"card {each}" for each in ids) > 10
    forms = ('{{"shipment": {}}}', '{{"awb":"{}"}}', "Shipment {} was delivered", "/track?parcel={}", "Order #{}")
    texts = [form.format(each) for form in forms for each in ids]
    texts += [json.dumps(ids), "\n".join(f"{each},Leeds" for each in ids)]
    assert [text for text in texts if mask(text) != text] == []
    request = traces(*(span("s", {"shipment.number": each, "consignment": str(each)}) for each in ids))
    assert redacted(tmp_path, request).request is request


@pytest.mark.parametrize(
    "form",
    ['{"card": {"number": "§"}}', '{"payment_method": "§"}', "Order 7, card §", '{"x_y_z": "§ 12/29"}', "§", "a,§,b"],
)
def test_a_card_is_still_masked(form):
    assert mask(form.replace("§", CARD)) == form.replace("§", "[REDACTED:card_number]")


def test_a_grouped_number_is_a_card_unless_its_key_says_otherwise(tmp_path):
    sent = dict.fromkeys(("shipment.ref", "order.card", "customer"), "4111 1111 1111 1111")
    assert attributes(tmp_path, sent) == sent | dict.fromkeys(("order.card", "customer"), "[REDACTED:card_number]")


def test_a_card_of_every_issuer_is_masked():
    starts = [2200, 2221, 2300, 2400, 2500, 2600, 2720, 3000, 3528, 3600, 3800, 3900, *range(4000, 5000, 100), 5018]
    starts += [*range(5100, 5600, 100), 5893, 6011, 6200, 6304, 6440, 6500, 6759]
    for body in [f"{start}12345678901" for start in starts] + ["34123456789012", "37123456789012"]:
        assert sum(mask(f"card {body}{digit}") == "card [REDACTED:card_number]" for digit in range(10)) == 1, body


WORDS = [
    *("password", "password=", '"password": "', "password='", "Authorization: ", "bearer abc123 ", "Bearer ", "token="),
    *("Cookie: ", "a=b; ", "--token ", "<password>", "curl ", "-u a:", "mysql ", "-p", "://a:", "@", "sudo -S"),
    *('"secret": [', '"secret": {', '"a": "b", ', "value=", "login a ", "QUtJQ", "cGFzc3dvcmQ9", "IDENTIFIED BY '"),
    *(CARD + " ", "4111 ", AWS, "eyJhbGciOiJIUzI1", "echo ", "\\u0041", "[REDACTED:password]"),
    *("a,password\n", "a,b\n", "(password) values", "('a'),", "kind: Secret\n", "data:\n", "  a: b\n", "password for "),
    *("password&quot;:&quot;", "password=&#39;", 'password" {\n', "type = a\n", "setx token "),
]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "password=x1 curl -u a:b sudo -S QUtJQ://a:b@c "])
def test_masking_does_linear_work_on_repetitive_text(prefix):
    heads = [head for _, head, _ in TOKENS if head]
    assert_linear_on_text(lambda text: mask(prefix + text), WORDS + heads, size=12_000, mixtures=60)


FRAGMENTS = st.lists(st.sampled_from([*WORDS, *"\"'\\\n:,{}[] ", "a1b2c3", "12345"]), max_size=8).map("".join)
DOCUMENTS = st.recursive(
    FRAGMENTS | st.integers(0, 10**6),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["password", "cookie", "name", "value"]) | FRAGMENTS, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(DOCUMENTS, st.sampled_from([None, 1]))
def test_any_json_stays_valid_and_a_second_masking_changes_nothing(document, indent):
    def outline(text):
        return json.loads(text, object_pairs_hook=lambda pairs: [value for _, value in pairs])

    def types(value):
        return [types(item) for item in value] if isinstance(value, list) else type(value)

    text = json.dumps([document], indent=indent)
    masked = mask(text)
    assert types(outline(masked)) == types(outline(text))
    assert mask(masked) == masked
