"""A TCP relay that balances between ports on loopback, and breaks connections on demand."""

import asyncio
import contextlib
import itertools
import threading

import uvloop


class Relay:
    """Hands each connection to the next of `ports` that accepts it. TLS passes through untouched."""

    def __init__(self, *ports):
        self.ports = list(ports)
        self.accepted = 0
        self.refusing = False
        self._links = set()
        self._turn = itertools.count()
        self._silent = False

    def __enter__(self):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024))
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"https://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def open(self):
        """How many connections are open now."""
        return len(self._links)

    def cut(self):
        """Break every open connection."""
        self._each(_Link.abort)

    def cut_after(self, size):
        """Break every open connection once `size` more bytes have gone towards its client."""
        self._each(lambda link: setattr(link, "budget", size))

    def silence(self, new=True):
        """Hold back all traffic of the open connections, and with `new` of later ones too."""
        self._silent = new
        self._each(lambda link: link.flowing.clear())

    def resume(self):
        self._silent = self.refusing = False
        self._each(lambda link: link.flowing.set())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def _each(self, action):
        async def apply():
            for link in list(self._links):
                action(link)

        self._call(apply())

    async def _close(self):
        self._server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _accept(self, reader, writer):
        self.accepted += 1
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            if self.refusing or not (backend := await self._connect()):
                return
            link = _Link(writer, backend[1], flowing=not self._silent)
            self._links.add(link)
            try:
                await asyncio.gather(link.pump(reader, backend[1]), link.pump(backend[0], writer))
            finally:
                self._links.discard(link)
                backend[1].close()

    async def _connect(self):
        ports = list(self.ports)
        first = next(self._turn)
        for step in range(len(ports)):
            with contextlib.suppress(OSError):
                return await asyncio.open_connection("127.0.0.1", ports[(first + step) % len(ports)])
        return None


class _Link:
    def __init__(self, client, backend, flowing):
        self.client, self.backend = client, backend
        self.budget = None
        self.flowing = asyncio.Event()
        if flowing:
            self.flowing.set()

    def abort(self):
        self.client.transport.abort()
        self.backend.transport.abort()
        self.flowing.set()

    async def pump(self, reader, writer):
        # uvloop raises RuntimeError for a write to a closed transport.
        with contextlib.suppress(OSError, RuntimeError):
            while data := await reader.read(1 << 16):
                await self.flowing.wait()
                if writer is self.client and self.budget is not None:
                    if len(data) >= self.budget:
                        writer.write(data[: self.budget])
                        self.abort()
                        return
                    self.budget -= len(data)
                writer.write(data)
                await writer.drain()
        await self.flowing.wait()
        writer.close()
