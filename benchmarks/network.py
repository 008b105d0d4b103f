"""A loopback relay between workers and the service that can cut the line or lose replies."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, port: int) -> None:
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.cut = False
        self.replies_to_lose = 0
        """The service has committed by the time it replies, so these are lost after the commit."""
        self.replies_lost = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                worker, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=[worker], daemon=True).start()

    def _connect(self, worker: socket.socket) -> None:
        with (
            worker,
            contextlib.suppress(OSError),
            socket.create_connection(self._target) as service,
        ):
            for end in (worker, service):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pump, args=[service, worker, True], daemon=True)
            replies.start()
            self._pump(worker, service, False)
            replies.join()

    def _pump(self, source: socket.socket, sink: socket.socket, is_reply: bool) -> None:
        with contextlib.suppress(OSError):
            while (data := source.recv(2**16)) and not self.cut:
                if is_reply and self.replies_to_lose > 0:
                    self.replies_to_lose -= 1
                    self.replies_lost += 1
                    break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
