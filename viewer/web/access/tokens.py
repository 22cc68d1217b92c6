"""The tokens that open the web page, and the cookies that stand for them in a browser."""

import hmac
import logging
import time
from pathlib import Path
from urllib.parse import quote, unquote

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.tokens import matching_token, read_token_file

log = logging.getLogger("capybara.serve")

VARIABLE = "CAPYBARA_SERVE_TOKEN"
SIGNED_IN_SECONDS = 30 * 86_400
LONGEST_NAME = 200
SHORTEST_TOKEN = 16  # too many to guess, so attempts need no limit


def user_name(text: str) -> str:
    """A name that is safe to store and show: one line of printable text."""
    return "".join(each if each.isprintable() else "\ufffd" for each in " ".join(text.split())[:LONGEST_NAME])


class Tokens:
    """A shared token, and a file of tokens that may each name their owner. A change to the file applies at once."""

    def __init__(self, shared: str, file: Path | None) -> None:
        self._shared, self._file = shared.strip(), file
        self._fault = ""
        self._read()

    def owner(self, given: str) -> str | None:
        """Whose token this is: empty if it is shared, and None if it is not valid."""
        token = matching_token(given, owners := self._owners())
        return None if token is None else owners[token]

    def sign_in(self, given: str, name: str) -> str:
        """Return a cookie's value, which is signed with the token and does not hold it. Raises ValueError."""
        if (token := matching_token(given, owners := self._owners())) is None:
            raise ValueError("That token is not valid.")
        if not owners[token]:
            if not (name := user_name(name)):
                raise ValueError("This token is shared, so give your name.")
            if name.casefold() in map(str.casefold, owners.values()):
                raise ValueError("That name belongs to someone who has their own token.")
        claim = f"{quote(owners[token] or name, safe='')}:{int(time.time()) + SIGNED_IN_SECONDS}"
        return f"{claim}:{_signature(token, claim)}"

    def signed_in(self, cookie: str) -> str | None:
        """Who a cookie names, unless it has expired or its token has been withdrawn."""
        claim, _, signature = cookie.rpartition(":")
        name, _, expiry = claim.partition(":")
        if not (cookie.isascii() and expiry.isdecimal() and float(expiry) > time.time()):
            return None
        owners = self._owners()
        token = next((each for each in owners if hmac.compare_digest(signature, _signature(each, claim))), None)
        if token is None or owners[token]:
            return token and owners[token]
        # Whoever has a shared token can sign any claim.
        name = user_name(unquote(name))
        return None if name.casefold() in map(str.casefold, owners.values()) else name

    def _owners(self) -> dict[str, str]:
        """While the file is unusable nobody is let in, and only the log says why."""
        try:
            return self._read()
        except CapybaraError as error:
            if self._fault != str(error):
                log.error("%s", error)
            self._fault = str(error)
            raise CapybaraError("tokens cannot be checked now; the server's log says why") from None

    def _read(self) -> dict[str, str]:
        listed = read_token_file(self._file) if self._file else {}
        owners = ({self._shared: ""} if self._shared else {}) | listed
        if short := [token for token in owners if len(token) < SHORTEST_TOKEN]:
            place = VARIABLE if short[0] == self._shared else f"the token file {self._file}"
            raise CapybaraError(
                f"{place} has a token of under {SHORTEST_TOKEN} characters. `openssl rand -hex 24` makes a good one."
            )
        return {token: user_name(text.lstrip("# ")) for token, text in owners.items()}


def _signature(token: str, claim: str) -> str:
    return hmac.new(token.encode(errors="replace"), f"capybara sign-in {claim}".encode(), "sha256").hexdigest()
