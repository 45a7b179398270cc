"""A token bucket."""

from time import monotonic


class Budget:
    """Allows `burst` uses at once, and `rate` a second after that."""

    __slots__ = ("_burst", "_counted", "_left", "_rate")

    def __init__(self, rate: float, burst: float) -> None:
        self._rate = rate
        self._burst = self._left = burst
        self._counted = monotonic()

    def take(self) -> bool:
        """Use one, if there is one."""
        now = monotonic()
        self._left = min(self._burst, self._left + (now - self._counted) * self._rate)
        self._counted = now
        if self._left < 1:
            return False
        self._left -= 1
        return True

    def refund(self) -> None:
        """Give back one that was taken."""
        self._left += 1
