"""`kubefront replay`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording from audit.recordings.")],
    speed: Annotated[float, typer.Option(metavar="FACTOR", help="Play this many times as fast.")] = 1,
    max_idle: Annotated[
        float, typer.Option(metavar="SECONDS", help="Shorten longer pauses to this. 0 prints all at once.")
    ] = 2,
) -> None:
    """Play a recorded exec or attach session."""
    from kubefront.config.errors import ConfigError
    from kubefront.observe.recording.replay import RESTORE_TERMINAL, play

    if not speed > 0:
        raise ConfigError("--speed must be more than 0")
    if not max_idle >= 0:
        raise ConfigError("--max-idle must be 0 or more")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the viewer's locale may lack what the pod printed
    try:
        play(file, sys.stdout, speed, max_idle)
    finally:
        if sys.stdout.isatty():
            print(RESTORE_TERMINAL, end="", flush=True)
