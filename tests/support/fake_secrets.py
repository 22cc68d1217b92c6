"""Made-up secrets, put together at run time so that no scanner finds one in this repository."""

import base64
import hashlib


def noise(length, alphabet="abcdefghijkmnpqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ0123456789"):
    return "".join(alphabet[byte % len(alphabet)] for byte in hashlib.shake_128(b"capybara").digest(length))


HEX = "0123456789abcdef"
AWS = "AKIA" + noise(16, "ABCDEFGHJKLMNPQRSTUVWXYZ234567")
GITHUB = "ghp_" + noise(36)
CARD = "4111" + "1111" * 3
KEY_LINES = [base64.b64encode(hashlib.shake_128(bytes([n])).digest(48 if n < 9 else 5)).decode() for n in range(10)]
PRIVATE_KEY = "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", *KEY_LINES, "-----END RSA " + "PRIVATE KEY-----"])

# Each one's kind, its fixed prefix, and the rest of it.
TOKENS = [
    ("aws_access_key", "AKIA", AWS[4:]),
    ("github_token", "ghp_", noise(36)),
    ("github_token", "github_pat_", noise(22) + "_" + noise(59)),
    ("gitlab_token", "glpat-", noise(20)),
    ("google_api_key", "AIza", noise(35)),
    ("stripe_key", "sk_live_", noise(24)),
    ("slack_token", "xoxb-", "2048316947-4096718235-" + noise(24)),
    ("slack_webhook", "hooks.slack.com/services/", "T0A1B2C3D/B0A1B2C3D/" + noise(24)),
    ("npm_token", "npm_", noise(36)),
    ("pypi_token", "pypi-AgE", noise(150)),
    ("openai_key", "sk-", noise(48)),
    ("openai_key", "sk-proj-", noise(70) + "_-" + noise(80)),
    ("anthropic_key", "sk-ant-api03-", noise(93) + "AA"),
    ("openrouter_key", "sk-or-v1-", noise(64, HEX)),
    ("huggingface_token", "hf_", noise(34)),
    ("groq_key", "gsk_", noise(52)),
    ("xai_key", "xai-", noise(80)),
    ("perplexity_key", "pplx-", noise(48)),
    ("replicate_token", "r8_", noise(37)),
    ("langsmith_key", "lsv2_pt_", noise(32, HEX) + "_" + noise(10, HEX)),
    ("sendgrid_key", "SG.", noise(22) + "." + noise(43)),
    ("jwt", "eyJ", noise(33) + ".eyJ" + noise(60) + "." + noise(43)),
    ("private_key", PRIVATE_KEY[:31], PRIVATE_KEY[31:]),
    ("card_number", "", CARD),
]
