"""Serving for as long as the user's terminal is open."""

import asyncio
import signal
from collections.abc import Callable

from kubefront.gateway import Gateway, serve


async def serve_in_terminal(gateway: Gateway, started: Callable[[], object]) -> None:
    """Here SIGHUP does not reload. It means that nobody is left to press Ctrl-C, unless nohup was used."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN

    def begin() -> None:
        if not under_nohup:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, signal.raise_signal, signal.SIGINT)
        started()

    await serve(gateway, begin)
