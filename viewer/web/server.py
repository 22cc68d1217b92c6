"""The HTTP server for `capybara serve`."""

import logging
from urllib.parse import parse_qsl

import msgspec
from aiohttp import web

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.listening import HttpServer
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.viewer.web import page
from capybara_collector.viewer.web.access import forms
from capybara_collector.viewer.web.access.site import Site
from capybara_collector.viewer.web.access.tokens import SIGNED_IN_SECONDS, Tokens
from capybara_collector.viewer.web.access.users import Login, cookie_name
from capybara_collector.viewer.web.routes import Api, ApiRequest, RequestError

log = logging.getLogger("capybara.serve")

_MAX_BODY_BYTES = 2**16
_METHODS = ("GET", "HEAD", "POST")


class WebServer:
    """Serves the web page and its JSON API to those who may use them."""

    def __init__(self, store: Location, site: Site, login: Login, can_write: bool) -> None:
        self._api = Api(store)
        self._http = HttpServer(self._handle, log)
        self._site, self._login, self._can_write = site, login, can_write

    async def start(self, endpoint: str) -> str:
        """Start listening, and return the bound address."""
        return await self._http.listen("browsers", endpoint, "-addr")

    async def stop(self) -> None:
        await self._http.stop()
        self._api.close()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        try:
            return await self._route(request)
        except RequestError as error:
            return _json(error.status, {"error": str(error)})
        except CapybaraError as error:
            return _json(503, {"error": str(error)})

    async def _route(self, request: web.BaseRequest) -> web.Response:
        if request.method not in _METHODS:
            raise RequestError(405, f"use {', '.join(_METHODS)}")
        is_post, tokens = request.method == "POST", self._login.tokens
        match self._site.path_of(request):
            case ["api", *path]:
                return await self._call_api(request, path)
            case ["healthz"] if not is_post:
                return _json(200, {"status": "ok"})
            case [] if not is_post:
                return self._front_page(request)
            case [] if tokens:
                return await self._sign_in(request, tokens)
            case ["logout"] if tokens:
                return self._sign_out(request)
        raise RequestError(405 if is_post else 404, "there is nothing here. A proxy's path prefix belongs in --url")

    def _user(self, request: web.BaseRequest) -> str:
        return self._login.user(request, self._site.is_known_host(request))

    async def _call_api(self, request: web.BaseRequest, path: list[str]) -> web.Response:
        user, body = self._user(request), b""
        self._site.refuse_other_sites(request)
        if request.method == "POST":
            if not self._can_write:
                raise RequestError(403, "this server only reads")
            # No form can send this type, and another site's script would need a preflight, which is refused.
            if request.content_type != "application/json":
                raise RequestError(415, "send application/json")
            body = await _body(request)
        asked = ApiRequest(request.method, path, request.query, body, user, self._can_write, bool(self._login.tokens))
        return _json(200, await self._api.answer(asked))

    def _front_page(self, request: web.BaseRequest) -> web.Response:
        if request.path != "/" and not request.path.endswith("/"):  # The page's own links are relative.
            return self._to_front_page()
        try:
            self._user(request)
        except RequestError as error:
            if error.status == 401 and self._login.tokens:
                return _form(401, forms.sign_in())
            raise
        return _response(200, page.served_page(), "text/html")

    async def _sign_in(self, request: web.BaseRequest, tokens: Tokens) -> web.Response:
        self._site.refuse_other_sites(request)
        given = dict(parse_qsl((await _body(request)).decode(errors="replace")))
        try:
            cookie = tokens.sign_in(given.get("token", ""), given.get("name", ""))
        except ValueError as error:
            return _form(401, forms.sign_in(str(error), given.get("name", "")))
        return self._with_cookie(request, cookie, SIGNED_IN_SECONDS)

    def _sign_out(self, request: web.BaseRequest) -> web.Response:
        if request.method == "POST":
            self._site.refuse_other_sites(request)
            return self._with_cookie(request, "", 0)
        try:
            return _form(200, forms.sign_out(self._user(request)))
        except RequestError:
            return self._to_front_page()

    def _with_cookie(self, request: web.BaseRequest, value: str, seconds: int) -> web.Response:
        """Set the cookie. Lax lets a link from a chat message open signed in."""
        cookie = [f"{cookie_name(request)}={value}", f"Max-Age={seconds}", "HttpOnly", "SameSite=Lax"]
        cookie += [f"Path={self._site.prefix}"] * bool(self._site.prefix)
        cookie += ["Secure"] * request.headers.get("Origin", "").startswith("https:")
        response = self._to_front_page()
        response.headers["Set-Cookie"] = "; ".join(cookie)
        return response

    def _to_front_page(self) -> web.Response:
        """The browser keeps the part after `#`, so a link to a run survives."""
        response = _response(303, b"", "text/plain")
        response.headers["Location"] = f"{self._site.prefix or '.'}/"
        return response


async def _body(request: web.BaseRequest) -> bytes:
    try:
        return await request.clone(client_max_size=_MAX_BODY_BYTES).read()
    except web.HTTPRequestEntityTooLarge:
        raise RequestError(413, f"a request may have at most {_MAX_BODY_BYTES:,} bytes") from None
    except (ConnectionError, web.RequestPayloadError):
        raise RequestError(400, "the request was cut short") from None


def _json(status: int, value: object) -> web.Response:
    return _response(status, msgspec.json.encode(value), "application/json")


def _form(status: int, html: bytes) -> web.Response:
    return _response(status, html, "text/html", forms.POLICY)


def _response(status: int, body: bytes, content_type: str, policy: str = "") -> web.Response:
    headers = {
        "Allow": ", ".join(_METHODS),
        "Cache-Control": "no-store",
        "Content-Security-Policy": (policy or page.policy("'self'")) + "; frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",  # Under no-referrer, a browser sends its own writes with `Origin: null`.
        "X-Content-Type-Options": "nosniff",
    }
    if status == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="capybara"'
    return web.Response(status=status, body=body, content_type=content_type, charset="utf-8", headers=headers)
