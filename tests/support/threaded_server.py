"""Serves an application from a thread of this process."""

import asyncio
import contextlib
import threading
from concurrent.futures import Future

import uvicorn


class _Server(uvicorn.Server):
    """Stops at once. uvicorn's own polls add 0.15 s, and the tests start hundreds of servers."""

    def __init__(self, config):
        super().__init__(config)
        self.port, self.stop = Future(), Future()

    def run(self):
        try:
            super().run()
        finally:
            if not self.port.done():
                self.port.set_exception(RuntimeError("The service did not start."))

    async def main_loop(self):
        await self.on_tick(0)  # Sets the default headers.
        self.loop = asyncio.get_running_loop()
        self.port.set_result(self.servers[0].sockets[0].getsockname()[1])
        await asyncio.wrap_future(self.stop)

    def call(self, function, *arguments):
        """Await `function(*arguments)` in the server's event loop, and return its result."""
        return asyncio.run_coroutine_threadsafe(function(*arguments), self.loop).result()

    async def shutdown(self, sockets=None):
        self.servers[0].close()
        while self.server_state.connections or self.server_state.tasks:
            for connection in list(self.server_state.connections):
                connection.shutdown()
            await asyncio.sleep(0.002)
        await self.lifespan.shutdown()


@contextlib.contextmanager
def serve_in_thread(app):
    """Serve on a free port for the length of the block. Yield the URL and the server's `call`."""
    server = _Server(uvicorn.Config(app, port=0, log_level="warning", ws="websockets-sansio"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port.result()}", server.call
    finally:
        server.stop.set_result(None)
        thread.join()
