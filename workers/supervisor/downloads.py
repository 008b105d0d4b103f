"""Answers a child's `Download` requests, which it sends as it needs the shards of a dataset."""

import queue

from workers import failures
from workers.child import Child
from workers.failures import LeaseLostError
from workers.messages import Download, Downloaded
from workers.supervisor.api_client import Lease
from workers.threads import in_background


class DownloadRelay:
    """Downloads in the background. Its owner calls `send_replies`, so one thread uses the pipe."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._replies: queue.SimpleQueue[Downloaded] = queue.SimpleQueue()

    def start(self, request: Download) -> None:
        in_background(lambda: self._download(request))

    def send_replies(self, child: Child) -> None:
        while not self._replies.empty():
            child.send(self._replies.get())

    def _download(self, request: Download) -> None:
        try:
            self._lease.download(request.file, request.path)
        except LeaseLostError:
            pass  # The heartbeat finds that out too, and stops the child.
        except Exception as error:
            self._replies.put(Downloaded(request.path, failures.from_supervisor_error(error)))
        else:
            self._replies.put(Downloaded(request.path, None))
