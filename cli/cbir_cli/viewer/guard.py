"""Who may talk to the viewer."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cbir.core.cluster import is_loopback

RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses other sites' pages, and names that merely resolve to this machine.

    With a token, any name may be used, and the token guards the API.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request, or refuse it."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        refusal = (
            self._refusal(Headers(scope=scope), scope["path"]) if scope["type"] == "http" else None
        )
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers, path: str) -> tuple[int, str] | None:
        host = headers.get("host", "")
        is_api = path.startswith("/api/")
        if not self._token and not is_loopback(host):
            return 403, "the viewer answers only to localhost"
        is_foreign = headers.get("origin", f"http://{host}") not in (
            f"http://{host}",
            f"https://{host}",
        )
        if is_foreign or (is_api and headers.get("sec-fetch-site") in ("cross-site", "same-site")):
            return 403, "requests from other sites are refused"
        given = headers.get("authorization", "").encode()
        if (
            self._token
            and is_api
            and not secrets.compare_digest(given, f"Bearer {self._token}".encode())
        ):
            return 401, "the token is missing or wrong: open the address that `cbir serve` printed"
        return None
