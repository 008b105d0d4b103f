"""Requests to the service: repeated through an outage, and refused as `fitd.errors`."""

import contextlib
import logging
import random
import re
import secrets
import ssl
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import httpx

from fitd import __version__, errors
from fitd.client.shapes import Json
from fitd.errors import FitdError, InvalidInputError, NotFoundError, UnavailableError

log = logging.getLogger("fitd.client")

LONGEST_POLL = 20
"""Seconds: well within the time that we, and the usual proxies, wait for an answer."""
_PROMPT = httpx.Timeout(30, connect=5)
# The service may first have to read, fetch or score a large dataset.
_LABORIOUS = httpx.Timeout(300, connect=5, read=3600)
_KINDS = {
    kind.status: kind for kind in FitdError.__subclasses__() if kind.__module__ == errors.__name__
}


class PassingError(Exception):
    """An answer that may be better the next time."""


class Connection:
    def __init__(self, url: str, token: str | None, retry_seconds: float) -> None:
        address = _address(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self.retry_seconds = retry_seconds
        self.has_answered = False
        self._http = httpx.Client(
            base_url=address,
            headers={"User-Agent": f"fitd/{__version__}", **_authorization(token)},
            # A proxy for the outside world cannot reach our loopback.
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),
            # Plain HTTP needs no certificates, and they are slow to load. This context trusts none.
            verify=address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> Any:
        return self.parsed(self.send("GET", path, params=given(query)))

    def post(self, path: str, **request: Any) -> Any:
        return self.parsed(self.send("POST", path, **request))

    def walk(self, path: str, cursor: str = "id", **query: Any) -> Iterator[Any]:
        """Every item of a list. A page is fetched when the one before has been used."""
        while True:
            page = self.get(path, **query)
            if "has_more" not in page:
                raise self.stranger()
            yield from page["data"]
            if not page["has_more"]:
                return
            query["after"] = page["data"][-1][cursor]

    def send(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Every try carries the same idempotency key, so a lost reply creates nothing twice."""
        key = {"Idempotency-Key": secrets.token_hex(16)} if method == "POST" else {}
        request["headers"] = request.get("headers", {}) | key
        patience = Patience(self)
        while True:
            try:
                with patience, self.open(method, path, **request) as answer:
                    answer.read()
                    return answer
            except NotFoundError:
                if method == "DELETE" and patience.failures:
                    return httpx.Response(204)  # The try whose reply was lost deleted it.
                raise

    @contextlib.contextmanager
    def open(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        """One try, whose body is still to be read. Use it inside a `Patience`."""
        timeout = _LABORIOUS if method == "POST" else _PROMPT
        with self._http.stream(method, f"/v1{path}", timeout=timeout, **request) as answer:
            if not answer.is_success:
                answer.read()
                raise self._refusal(answer)
            self.has_answered = True
            yield answer

    def parsed(self, answer: httpx.Response) -> Json:
        with contextlib.suppress(ValueError):
            if isinstance(document := answer.json(), dict):
                return document
        raise self.stranger(_status_line(answer))

    def stranger(self, says: str = "something else") -> FitdError:
        return UnavailableError(
            f"What answers at {self.url} is not fitd: it says {says}. Check the address, and any "
            "proxy before it.",
            code="not_fitd",
        )

    def _refusal(self, answer: httpx.Response) -> Exception:
        try:
            problem = answer.json()
            faults = {fault["pointer"]: fault["detail"] for fault in problem["errors"]}
            kind = _KINDS.get(answer.status_code, FitdError)
            error = kind(problem["detail"], code=problem["code"], faults=faults)
        except (ValueError, LookupError, TypeError):
            if answer.status_code in (408, 429, 502, 503, 504):
                return PassingError(_status_line(answer))
            return self.stranger(_status_line(answer))
        return PassingError(error.detail) if error.code == UnavailableError.code else error


class Patience:
    """Around one try in a loop: swallows a passing failure and pauses, until time has run out.

    An address that has never answered gets no second try to connect, since it is likely wrong.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.renew()

    def renew(self) -> None:
        """Call it on progress, so that each outage gets the whole time."""
        self.failures, self._since = 0, 0.0

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, httpx.RequestError | PassingError):
            return False
        connection, cause = self._connection, str(error).rstrip(".") or type(error).__name__
        self._since = self._since if self.failures else time.monotonic()
        self.failures += 1
        left = self._since + connection.retry_seconds - time.monotonic()
        no_line = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
        if left <= 0 or (no_line and not connection.has_answered):
            raise UnavailableError(
                f"No answer from fitd at {connection.url} ({cause}). Start it with `fitd up`, or "
                "set FITD_URL to where it runs.",
                code="unreachable",
            ) from None
        if self.failures == 5:
            log.warning(
                "No answer from %s (%s). Trying for %d s more.", connection.url, cause, left
            )
        time.sleep(min(left, 0.05 * 2 ** min(self.failures, 6) * random.uniform(0.5, 1)))
        return True


def path_to(collection: str, name: str) -> str:
    """A name can never lead to another route."""
    if "/" in name or not name.strip(".") or not name.isprintable():
        raise NotFoundError(f"There is no {collection.removesuffix('s')} {name!r}.")
    return f"/{collection}/{quote(name, safe='')}"


def given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _status_line(answer: httpx.Response) -> str:
    moved = f", to {answer.headers['location']}" if answer.has_redirect_location else ""
    return f"{answer.status_code} {answer.reason_phrase}{moved}"


def _address(url: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url.strip())
        address.raw_host.decode().encode("idna")  # As connecting would, which refuses `a..b`.
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    raise InvalidInputError(f"{url!r} is not an address. Give one like http://HOST:8000.")


def _authorization(token: str | None) -> dict[str, str]:
    if not (token := (token or "").strip()):
        return {}
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidInputError("The token has characters that no token has. Copy it again.")
    return {"Authorization": f"Bearer {token}"}
