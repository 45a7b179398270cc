"""Bearer tokens: who is asked about one, and for how long the answer stands."""

import hashlib
import time
from dataclasses import dataclass
from functools import partial

from kubefront.authn.logins import Admission, Login
from kubefront.authn.token_review import TokenReviews
from kubefront.client.jwt import Issuers, TokenRefused
from kubefront.runtime.memo import Memo

# As long as the API server believes a token that it has checked.
GOOD_SECONDS = 10.0
REFUSED_SECONDS = 2.0
# For this long a token that was good counts as known, and no limit on junk applies to it.
KNOWN_SECONDS = 3600
MAX_KNOWN = 10_000
MAX_REFUSED = 2000
# Hashing a token with 500 groups would cost more than all the rest. Its end, the signature, finds it.
_KEY_LENGTH = 384


@dataclass(slots=True, repr=False)
class _Known:
    token: str
    login: Login
    good_until: float


class Tokens:
    """Good and refused tokens are kept apart, so that no amount of junk pushes out a good one."""

    def __init__(self, issuers: Issuers, reviews: TokenReviews | None, admission: Admission) -> None:
        self._issuers = issuers
        self._reviews = reviews
        self._admission = admission
        self._known: Memo[str, _Known] = Memo(MAX_KNOWN)
        self._verdicts: Memo[bytes, Login | str | None] = Memo(MAX_REFUSED)

    def peek(self, token: str) -> Login | None:
        """The login, if this token has just been checked."""
        known = self._known.peek(token[-_KEY_LENGTH:])
        if known is not None and known.token == token and time.monotonic() < known.good_until:
            return known.login
        return None

    async def login(self, token: str, source: str) -> Login | None:
        """None if there is nobody to ask. Raises TokenRefused, or the failure of a TokenReview."""
        if not (token.isascii() and token.isprintable()):
            raise TokenRefused("the token is not printable ASCII")
        digest = hashlib.sha256(token.encode()).digest()
        verdict = await self._verdicts.get(digest, partial(self._judge, token, source))
        if isinstance(verdict, str):
            raise TokenRefused(verdict)
        return verdict

    async def _judge(self, token: str, source: str) -> tuple[Login | str | None, float]:
        key, began = token[-_KEY_LENGTH:], time.monotonic()
        known = self._known.peek(key)
        before = known.login if known and known.token == token else None
        try:
            login, seconds = await self._ask(token, None if before else source)
        except TokenRefused as refusal:
            if before:
                self._known.forget(key)
            return str(refusal), REFUSED_SECONDS
        if login:
            # The same objects as before, so that what later stages remember about them still fits.
            login = before if before and before == login else login
            self._known.put(key, _Known(token, login, began + seconds), KNOWN_SECONDS)
        return login, 0

    async def _ask(self, token: str, source: str | None) -> tuple[Login | None, float]:
        """A configured issuer has the last word on its tokens: they never reach the cluster."""
        if verified := await self._issuers.verify(token):
            login = self._admission.vouched_by_other(verified.user, "a JWT")
            return login, min(GOOD_SECONDS, verified.expires - time.time())
        if (reviews := self._reviews) is None:
            return None, 0
        user = await (reviews.review(token) if source is None else reviews.review_unknown(token, source))
        if user is None:
            raise TokenRefused("the cluster does not accept the token")
        return self._admission.vouched_by_cluster(user, token), GOOD_SECONDS
