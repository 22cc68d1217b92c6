"""The pages for signing in and out. They have no script, and post to their own address."""

from base64 import b64encode
from hashlib import sha256
from html import escape

from capybara_collector.viewer.web.access.tokens import LONGEST_NAME

_STYLE = """
:root { color-scheme: light dark; font: 14px/1.5 Inter, ui-sans-serif, system-ui, sans-serif; }
body { margin: 0; background: light-dark(#faf7f2, #1a1714); color: light-dark(#2b241d, #ebe3d7); }
form { display: grid; gap: 14px; max-width: 320px; margin: 18vh auto 0; padding: 0 16px; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 20px; color: light-dark(#94592a, #d9a56f); }
p { margin: 0; }
label { display: grid; gap: 4px; }
small { color: light-dark(#6f6456, #a99d8d); }
input, button { font: inherit; padding: 7px 10px; border: 1px solid light-dark(#cfc5b5, #4a423a); border-radius: 6px; }
input { background: light-dark(#fffefb, #211d19); color: inherit; }
button { border: 0; background: light-dark(#94592a, #d9a56f); color: light-dark(#fff, #1a1714); cursor: pointer; }
[role=alert] { color: light-dark(#b8352b, #f0857a); }
"""
POLICY = (
    f"default-src 'none'; style-src 'sha256-{b64encode(sha256(_STYLE.encode()).digest()).decode()}'; img-src data:; "
    "base-uri 'none'; form-action 'self'"
)


def sign_in(error: str = "", name: str = "") -> bytes:
    alert = f'<p role="alert">{escape(error)}</p>' if error else ""
    return _page(f"""{alert}
<label>Your name <input name="name" value="{escape(name)}" maxlength="{LONGEST_NAME}" autocomplete="username" autofocus>
<small>Recorded with your scores and mutes. Not needed if the token is your own.</small></label>
<label>Token <input name="token" type="password" autocomplete="current-password" required></label>
<button>Sign in</button>""")


def sign_out(user: str) -> bytes:
    return _page(f"<p>You are signed in as <b>{escape(user)}</b>.</p><button>Sign out</button>")


def _page(fields: str) -> bytes:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>capybara</title><link rel="icon" href="data:,"><style>{_STYLE}</style>
<form method="post"><h1>capybara</h1>{fields}</form></html>""".encode()
