"""What one peer may cost. `docs/limits.md` explains each figure."""

from dataclasses import dataclass

MAX_HEAD_BYTES = 256 << 10
MAX_HEADER_COUNT = 2048
MAX_PIPELINED = 64
MAX_STREAMS = 1000

# HTTP/2 frames that make work and carry nothing: resets, pings, settings, empty frames.
WASTE_BURST = 4000
WASTE_PER_SECOND = 400


@dataclass(frozen=True)
class Limits:
    """Times are in seconds. One sweep over all connections enforces them, every `sweep`."""

    connections: int = 20_000
    handshake: float = 10
    head: float = 30
    body_pause: float = 30
    write_pause: float = 60
    idle: float = 120
    ping_after: float = 30
    ping_answer: float = 15
    drain_idle: float = 2
    connect: float = 5
    upstream_idle: float = 30
    sweep: float = 0.5
