"""A job's server-sent events, each once, however often the line is cut."""

import json
from collections.abc import Iterable, Iterator

import httpx

from fitd.client.connection import Connection, PassingError, Patience
from fitd.client.shapes import Event


def follow(connection: Connection, path: str) -> Iterator[Event]:
    """Only the job's end ends it: a service that is stopping also closes its streams cleanly."""
    patience, last = Patience(connection), "0"
    while True:
        with patience, connection.open("GET", path, headers={"Last-Event-ID": last}) as answer:
            if answer.status_code == httpx.codes.NO_CONTENT:
                return
            for fields in _messages(answer.iter_lines()):
                patience.renew()
                last = fields.get("id", last)
                if "event" in fields:
                    event = Event(fields["event"], json.loads(fields["data"]))
                    ended = event.type == "status" and event.data["done"]
                    yield event
                    if ended:
                        return
            raise PassingError("The event stream closed")


def _messages(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    """A message counts once its empty line has come, so half of one is never taken."""
    fields: dict[str, str] = {}
    for line in lines:
        if line:
            name, _, value = line.partition(":")
            fields[name] = value.removeprefix(" ")
        else:
            yield fields
            fields = {}
