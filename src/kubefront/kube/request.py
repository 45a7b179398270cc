"""`Request`, which every stage is given, and the signatures of stages and handlers."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from kubefront.kube.identity import UNAUTHENTICATED, Identity
from kubefront.kube.info import RequestInfo
from kubefront.kube.outcome import Outcome
from kubefront.kube.paths import encode_path, without_empty_namespace
from kubefront.kube.query import Query
from kubefront.kube.response import Response
from kubefront.kube.status import StatusError
from kubefront.kube.target import read_target
from kubefront.kube.user import User
from kubefront.wire.body import Body, Inflow, read_all
from kubefront.wire.headers import TOKEN, Headers
from kubefront.wire.incoming import Incoming
from kubefront.wire.message import Peer

MAX_BODY_BYTES = 4 << 20  # the API server takes 3 MiB
BODY_SECONDS = 60


class Request:
    """One request on its way through the chain.

    `info` follows `method`, `path` and `query`, and those three are what goes upstream, so every
    stage judges the request that is sent. `docs/filters.md` lists the public members.
    """

    # As `deny` and `allow` saw it. It is set only where filters follow, and `derive` passes it on.
    admitted_as: tuple[Identity, RequestInfo]

    def __init__(self, incoming: Incoming) -> None:
        # No default lives on the class, where Python takes several times as long to find it.
        self.incoming = incoming
        self.started = time.time()
        self.headers = incoming.headers
        self.content = incoming.body
        self.peer = peer = incoming.peer
        self.source = peer.address
        self.upgrade = incoming.upgrade != ""
        self.cluster = self.workspace = self.audit_id = ""
        self.route: object | None = None  # the routing stage's decision, for the handler of the same package
        self.identity = UNAUTHENTICATED
        self.outcome = Outcome()
        self.explaining = False
        self.derived = False  # whether a stage made it with `derive`
        self.malformed: StatusError | None = None  # why the target could not be read
        target = incoming.target
        if "//" in target:
            target = without_empty_namespace(incoming.method, target)
        try:
            self._set_target(incoming.method, target)
        except StatusError as error:
            self._set_target(incoming.method, "/")
            self.malformed = error

    def _set_target(self, method: str, target: str) -> None:
        """The only place that sets `target` and `info`. As properties they would cost a call."""
        self.target, self._raw_path, self._path, self._query, self.info = read_target(method, target)
        self._method = method

    @staticmethod
    def build(
        method: str,
        target: str,
        headers: Mapping[str, str] | None = None,
        body: Body = b"",
        peer: Peer | None = None,
    ) -> "Request":
        """A request that came over no connection."""
        incoming = Incoming(method, target, Headers(headers), body, peer or Peer("127.0.0.1"))
        incoming.payer = None  # it is the gateway's own work
        return Request(incoming)

    # The stages that every request passes read `identity` itself, which saves a call.
    @property
    def user(self) -> User:
        return self.identity.user

    @user.setter
    def user(self, user: User) -> None:
        self.identity = msgspec.structs.replace(self.identity, user=user)

    @property
    def caller(self) -> User:
        return self.identity.caller

    @caller.setter
    def caller(self, caller: User) -> None:
        self.identity = msgspec.structs.replace(self.identity, caller=caller)

    @property
    def method(self) -> str:
        return self._method

    @method.setter
    def method(self, method: str) -> None:
        if not TOKEN.fullmatch(method):
            raise ValueError(f"{method!r} is not an HTTP method")
        self._set_target(method, self.target)

    @property
    def path(self) -> str:
        return self._path

    @path.setter
    def path(self, path: str) -> None:
        self.raw_path = encode_path(path)

    @property
    def raw_path(self) -> str:
        """The path with its percent-escapes."""
        return self._raw_path

    @raw_path.setter
    def raw_path(self, raw: str) -> None:
        self._set_target(self._method, f"{raw.replace('?', '%3F')}?{self._query.raw}")

    @property
    def query(self) -> Query:
        return self._query

    @query.setter
    def query(self, query: Query) -> None:
        self._set_target(self._method, f"{self._raw_path}?{query.raw}")

    async def body(self) -> bytes:
        """The whole body. It is kept, so later stages and the upstream still get it."""
        if isinstance(self.content, bytes):
            return self.content
        try:
            async with asyncio.timeout(BODY_SECONDS):
                whole = await read_all(self.content, MAX_BODY_BYTES)
        except TimeoutError:
            raise StatusError(408, f"the request body did not arrive within {BODY_SECONDS} s") from None
        if whole is None:
            raise StatusError(413, f"Request entity too large: limit is {MAX_BODY_BYTES}")
        self.content = whole
        return whole

    def set_body(self, body: bytes) -> None:
        self.content = body
        self.headers.fields["content-length"] = str(len(body))

    @property
    def replayable(self) -> bool:
        """Whether the body can still be sent from its start."""
        content = self.content
        return isinstance(content, bytes) or (isinstance(content, Inflow) and not content.touched)

    def derive(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        headers: Headers | Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> "Request":
        """A side request by the same caller to the same cluster, for `call_next` or `Chain.call_cluster`."""
        side = copy.copy(self)
        side.derived = True
        side._set_target(method, f"{encode_path(path)}?{'' if query is None else query.raw}")
        side.headers = headers.copy() if isinstance(headers, Headers) else Headers(headers)
        # The API server names a field manager after the user agent.
        for name in ("user-agent", "x-forwarded-for", "traceparent"):
            if name in self.headers.fields:
                side.headers.fields.setdefault(name, self.headers.fields[name])
        side.content, side.upgrade, side.outcome = body, False, Outcome()
        return side

    def defer(self, callback: Callable[[], object]) -> None:
        """Call this once the answer is fully sent or the client has left."""
        self.incoming.deferred.append(callback)

    def __repr__(self) -> str:
        return f"<Request {self._method} {self._raw_path}>"


Handler = Callable[[Request], Awaitable[Response]]
# A stage with nothing to wait for is a plain function that returns `call_next(request)`: that saves a frame.
Stage = Callable[[Request, Handler], Awaitable[Response]]
