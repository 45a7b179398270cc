"""The bearer token authenticator: asks the JWT issuers, then TokenReview, and caches the answer."""

import hashlib
import time
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from kubefront.authn.cache_budget import BudgetedCache, CacheBudget
from kubefront.authn.errors import CredentialRefused
from kubefront.authn.identity_rules import IdentityRules
from kubefront.authn.jwt.token import expiry_of
from kubefront.authn.jwt_throttle import JwtThrottle
from kubefront.authn.token_review import TokenReviewer
from kubefront.kube.identity import Identity
from kubefront.kube.user import User
from kubefront.upstream.outage import CONFIRMED_SECONDS, Outage

# The API server caches an accepted token for the same time.
ACCEPTED_SECONDS = 10.0
REFUSED_SECONDS = 2.0
# For this long after it was accepted, a token is exempt from the limits on invalid tokens.
EXEMPT_SECONDS = 3600
MAX_ACCEPTED = 10_000
MAX_REFUSED = 2000
_MAX_REASON = 500  # A reason may quote a claim.


@dataclass(slots=True, repr=False)
class _Accepted:
    identity: Identity
    valid_until: float


class TokenAuthenticator:
    """For one cluster. Refused tokens have their own cache, so they can never evict an accepted one."""

    def __init__(
        self,
        jwt: JwtThrottle | None,
        reviewer: TokenReviewer | None,
        rules: IdentityRules,
        budget: CacheBudget,
        reserved_audiences: frozenset[str] | None = None,
        outage: Outage | None = None,
    ) -> None:
        self._outage = outage
        self._kept_seconds = max(EXEMPT_SECONDS, outage.max_age + CONFIRMED_SECONDS if outage else 0)
        self._jwt = jwt
        self._reviewer = reviewer
        self._rules = rules
        self._reserved_audiences = reserved_audiences
        self._accepted: BudgetedCache[str, _Accepted] = BudgetedCache(budget, MAX_ACCEPTED)
        # Stores only the reasons for refusals, but merges all concurrent checks of one token.
        self._checks: BudgetedCache[bytes, Identity | str | None] = BudgetedCache(budget, MAX_REFUSED)

    def cached(self, token: str) -> Identity | None:
        """The identity, if this token was accepted so recently that it needs no new check."""
        entry = self._accepted.peek(token)
        if entry is not None and time.monotonic() < entry.valid_until:
            return entry.identity
        return None

    def recall(self, token: str) -> Identity | None:
        """For a stale read: the identity, if a TokenReview accepted this token shortly before the outage."""
        entry, outage = self._accepted.peek(token), self._outage
        # A configured issuer's JWT has no `identity.token`. It needs no cluster, and is verified anew.
        if entry is None or outage is None or entry.identity.token != token:
            return None
        if not outage.honours(entry.valid_until - ACCEPTED_SECONDS) or expiry_of(token) <= time.time():
            return None
        return replace(entry.identity, recalled=True)

    async def authenticate(self, token: str, address: str, connection: Hashable = None) -> Identity | None:
        """None if no authenticator applies. Raises CredentialRefused, or the failure of a TokenReview."""
        if not (token.isascii() and token.isprintable()):
            raise CredentialRefused("the token is not printable ASCII")
        digest = hashlib.sha256(token.encode()).digest()
        result = await self._checks.get(digest, partial(self._check, token, address, connection), _MAX_REASON)
        if isinstance(result, str):
            raise CredentialRefused(result)
        return result

    async def _check(
        self, token: str, address: str, connection: Hashable
    ) -> tuple[Identity | str | None, float]:
        """The result, and the seconds for which `_checks` keeps it."""
        try:
            return await self._ask(token, None if self._last_identity(token) else address, connection), 0
        except CredentialRefused as refusal:
            self._accepted.forget(token)
            return str(refusal)[:_MAX_REASON], REFUSED_SECONDS

    async def _ask(self, token: str, address: str | None, connection: Hashable) -> Identity | None:
        """A configured issuer's refusal is final: the token is then not shown to the cluster."""
        jwt = self._jwt
        if jwt and (verified := await jwt.verify(token, address, connection, self._reserved_audiences)):
            identity = replace(self._rules.from_external(verified.user, "a JWT"), expires=verified.expires)
            seconds = min(ACCEPTED_SECONDS, verified.expires - time.time())
            return self._remember(token, identity, time.monotonic() + seconds)
        if self._reviewer is None:
            return None
        return await self._reviewer.review(token, address, partial(self._on_reviewed, token))

    def _on_reviewed(self, token: str, user: User | None, began: float) -> Identity:
        """This runs even if the caller has left, so that a revoked token loses its exemption."""
        if user is None:
            self._accepted.forget(token)
            raise CredentialRefused("the cluster does not accept the token")
        valid_until, expires = began + ACCEPTED_SECONDS, expiry_of(token)
        if self._outage is not None:  # No stale answer may come after the expiry, not even from this cache.
            valid_until = min(valid_until, time.monotonic() + expires - time.time())
        identity = replace(self._rules.from_cluster(user, token), expires=expires)
        return self._remember(token, identity, valid_until)

    def _remember(self, token: str, identity: Identity, valid_until: float) -> Identity:
        # An unchanged identity stays the same object, because later stages cache by it.
        if (earlier := self._last_identity(token)) and earlier == identity:
            identity = earlier
        size = len(token) + identity.claimed[0].size()
        self._accepted.put(token, _Accepted(identity, valid_until), self._kept_seconds, size)
        return identity

    def _last_identity(self, token: str) -> Identity | None:
        entry = self._accepted.peek(token)
        return entry.identity if entry else None
