"""Asks the cluster about tokens, without letting anyone flood it with junk."""

import asyncio

from kubefront.client.cluster import Cluster
from kubefront.client.reviews import review_token
from kubefront.kube.status import StatusError
from kubefront.kube.user import User
from kubefront.runtime.budget import Budget, address_key
from kubefront.runtime.memo import Memo
from kubefront.runtime.metrics import Metrics

# Only a review that accepts nobody is charged, so a source with many good tokens is never refused.
JUNK_BURST = 20
JUNK_PER_SECOND = 2
REVIEWS_PER_SOURCE = 4
REVIEWS_IN_ALL = 32
MAX_SOURCES = 10_000
SOURCE_SECONDS = 60


class TokenReviews:
    def __init__(self, cluster: Cluster, audiences: tuple[str, ...], metrics: Metrics) -> None:
        self._cluster = cluster
        self._audiences = audiences
        self._junk = Budget(JUNK_PER_SECOND, JUNK_BURST, MAX_SOURCES)
        self._source_turns: Memo[str, asyncio.Semaphore] = Memo(MAX_SOURCES)
        self._turns = asyncio.Semaphore(REVIEWS_IN_ALL)
        self._counter = metrics.counter(
            "token_reviews_total", "Tokens to be reviewed, by what came of it.", ("cluster", "result")
        )

    async def review(self, token: str) -> User | None:
        """For a token that was good a moment ago, which therefore waits behind no junk."""
        try:
            user = await review_token(self._cluster, token, self._audiences)
        except Exception:
            self._count("error")
            raise
        self._count("accepted" if user else "refused")
        return user

    async def review_unknown(self, token: str, address: str) -> User | None:
        """For any other token. Raises a 429 StatusError while this source has sent too many bad ones."""
        key = address_key(address)
        turns = self._source_turns.peek(key) or asyncio.Semaphore(REVIEWS_PER_SOURCE)
        self._source_turns.put(key, turns, SOURCE_SECONDS)
        async with turns, self._turns:
            # Charged beforehand, since a caller who hangs up cancels what follows.
            if self._junk.take(key) > 0:
                self._count("throttled")
                raise StatusError(429, "too many invalid tokens have come from this address", retry_after=1)
            try:
                user = await self.review(token)
            except Exception:
                self._junk.refund(key)
                raise
            if user:
                self._junk.refund(key)
            return user

    def _count(self, result: str) -> None:
        self._counter.labels(self._cluster.name, result).inc()
