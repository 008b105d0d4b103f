"""The watchdog's deadlines, on a fake clock. Each case's messages are keyed by their time."""

import types

import pytest

from fitd.protocol.training import Progress
from tests.support.fake_worker import progress
from workers.messages import Stop, Stopping
from workers.supervisor import watchdog
from workers.supervisor.watchdog import Watchdog

PROGRESS = Progress(**progress())


@pytest.mark.parametrize(
    ("messages", "stop", "seconds"),
    [
        ({}, None, 900),
        ({}, Stop(checkpoint=True), 3),
        ({100: PROGRESS}, Stop(checkpoint=True), 3),
        ({100: PROGRESS, 110: PROGRESS}, Stop(checkpoint=True), 13),
        ({100: PROGRESS, 500: PROGRESS}, Stop(checkpoint=True), 33),
        ({1: Stopping()}, Stop(checkpoint=True), 60),
        ({1: PROGRESS, 11: PROGRESS, 12: Stopping()}, Stop(checkpoint=False), 3),
    ],
)
def test_how_long_a_silent_process_lives(monkeypatch, tmp_path, messages, stop, seconds):
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(watchdog, "time", clock)
    watcher = Watchdog(900, tmp_path)
    for when, message in messages.items():
        clock.now = when
        watcher.record(message)
    since = clock.now
    while not watcher.has_expired(stop):
        clock.now += 1
    assert clock.now - since == seconds + 1
