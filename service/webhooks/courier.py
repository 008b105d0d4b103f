"""Delivers each message at least once, signed as https://www.standardwebhooks.com describes."""

import asyncio
import base64
import functools
import hmac
import logging
import time

import httpx

from fitd import __version__
from fitd.spec.webhook import Webhook
from service.context import Service
from service.storage.database import Row
from service.storage.signals import woken
from service.webhooks import records

log = logging.getLogger(__name__)

PAUSES = (1, 5, 30, 120, 600, 1800, 2 * 3600, 6 * 3600, 16 * 3600)
"""In seconds, after each try that failed."""
ANSWER_SECONDS = 10
_AT_ONCE = 32
_LOOK_SECONDS = 60

_trusted = functools.cache(httpx.create_ssl_context)


async def deliver(service: Service) -> None:
    """Runs until it is cancelled. A slow receiver holds up only its own messages."""
    sending: set[asyncio.Task[None]] = set()
    with service.signals.watch(records.TOPIC) as changed:
        async with asyncio.TaskGroup() as group:
            while True:
                room, wait = _AT_ONCE - len(sending), None
                if room and (wait := await service.db.read(records.seconds_until_due)) == 0:
                    for due in await service.db.write(records.take_due, room, ANSWER_SECONDS * 1.5):
                        sending.add(task := group.create_task(_try(service, due)))
                        task.add_done_callback(sending.discard)
                        task.add_done_callback(lambda _: changed.set())
                else:
                    await woken(changed, min(wait or _LOOK_SECONDS, _LOOK_SECONDS))


async def _try(service: Service, delivery: Row) -> None:
    pause = None
    if not service.settings.webhook_hosts.admit(delivery.url):
        action, line = "abandoned", "The webhook was not sent: its host is no longer allowed."
    elif (fault := await _post(delivery)) is None:
        action, line = "delivered", "The webhook was delivered."
    elif delivery.tries < len(PAUSES):
        pause = PAUSES[delivery.tries]
        action, line = "failed", f"The webhook {fault}. It will be sent again in {pause:g} s."
    else:
        action, line = "abandoned", f"The webhook {fault}. That was the last try."
    await service.db.write(records.settle, delivery, line, pause)
    level = logging.INFO if action == "delivered" else logging.WARNING
    log.log(level, line, extra={"action": f"webhook.{action}", "job": delivery.job_id})


async def _post(delivery: Row) -> str | None:
    """What went wrong, in our own words: a library's may quote the URL."""
    url, body = httpx.URL(delivery.url), delivery.body.encode()
    local = url.host in ("127.0.0.1", "localhost", "::1")
    try:
        # A client each time, so that one receiver's cookies reach no other.
        async with (
            asyncio.timeout(ANSWER_SECONDS),
            httpx.AsyncClient(verify=_trusted(), timeout=None, trust_env=not local) as http,
            http.stream(
                "POST", url, content=body, headers=_headers(delivery), follow_redirects=False
            ) as answer,
        ):
            redirect = ", and redirects are not followed" if answer.is_redirect else ""
            return None if answer.is_success else f"was answered {answer.status_code}{redirect}"
    except TimeoutError:
        return f"was not answered in {ANSWER_SECONDS:g} s"
    except Exception as error:
        return f"could not be sent ({type(error).__name__})"


def _headers(delivery: Row) -> dict[str, str]:
    key, now = Webhook(url=delivery.url, secret=delivery.secret).key, str(int(time.time()))
    signature = hmac.digest(key, f"{delivery.id}.{now}.{delivery.body}".encode(), "sha256")
    return {
        "Content-Type": "application/json",
        "User-Agent": f"fitd/{__version__}",
        "webhook-id": delivery.id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
