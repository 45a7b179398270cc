"""Runs the requests against both sides, and tells documented differences from faults."""

import collections
import contextlib
import json
import random
import re
from urllib.parse import unquote

import yaml

from tests.differential.clients import Clients
from tests.differential.generator import generate
from tests.support import GatewayThread, rule, unique

# What differs between two namespaces, or between two moments.
_VOLATILE = re.compile(
    rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UID
    rb"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
    rb'|(resourceVersion|continue)"?: ?"?[\w-]+'
    rb"|(?<=\n\x00\x12)[\x01-\x09]\d+(?=\x1a)"  # a list's version in protobuf
    rb"|in record \(\d+\)"
    rb'|(?<=[", -])\d+[smh](\d+[sm])?\b'  # an age in a Table
)


def _path(request):
    return request.target.partition("?")[0]


def _refused(ours, words):
    return ours.status == 400 and (words in ours.body.decode(errors="replace") or not ours.body)


# By a phrase of "Where a client can tell the difference" in docs/limits.md. Each is given the request and
# our answer. These requests are not sent to the server, where a write would make the two sides differ.
REFUSALS = {
    "`.` or `..` segment": lambda request, ours: (
        _refused(ours, "dot segment") and bool({".", ".."} & set(unquote(_path(request)).split("/")))
    ),
    "empty segment": lambda request, ours: (
        _refused(ours, "empty segment") and "//" in unquote(_path(request))
    ),
    "raw `#`": lambda request, ours: _refused(ours, "printable ASCII") and "#" in _path(request),
    "raw byte that is not ASCII": lambda request, ours: (
        _refused(ours, "Invalid char in url") and not request.target.isascii() and not request.http2
    ),
    "upgrade with a body": lambda request, ours: (
        _refused(ours, "no body")
        and bool(request.body)
        and bool({"exec", "proxy"} & set(unquote(_path(request)).split("/")))
    ),
    "method that the parser does not know": lambda request, ours: (
        _refused(ours, "method") and request.method in ("get", "FETCH") and not request.http2
    ),
}
# The same for those that are given the server's answer too.
DIFFERENCES = {
    "Errors that the gateway makes itself": lambda request, ours, theirs: (
        ours.status == theirs.status
        and (theirs.body.startswith(b"400 Bad Request") or _same_words(ours, theirs))
    ),
    "Indents JSON": lambda request, ours, theirs: (
        any(value.startswith("curl") for _, value in request.headers)
        and theirs.body.startswith(b"{\n")
        and (ours.status, _unindented(ours)) == (theirs.status, _unindented(theirs))
    ),
    "answers 500": lambda request, ours, theirs: (
        theirs.status == 500
        and (_refused(ours, "without impersonating a user") or _refused(ours, "names no resource"))
    ),
    "resets the stream": lambda request, ours, theirs: (
        request.http2 and (ours.status, theirs.status) == (400, 0)
    ),
    "two things wrong": lambda request, ours, theirs: (
        ours.status in (400, 403)
        and any(name.startswith("impersonate-") for name, _ in request.headers)
        and (_refused(theirs, "invalid timeout") or _refused(ours, "without impersonating a user"))
    ),
}


def _unindented(answer):
    return _VOLATILE.sub(b"*", re.sub(rb'\n *|(?<=":) ', b"", answer.body))


def _same_words(ours, theirs):
    """Whether the server's Status, in whatever encoding, has the message of ours."""
    if not ours.body.startswith(b'{"kind":"Status"'):
        return False
    said = theirs.body.decode(errors="replace")
    with contextlib.suppress(yaml.YAMLError, TypeError, KeyError):
        said = yaml.safe_load(said)["message"]
    return json.loads(ours.body)["message"] in said


def run(plane, count, seed, shown=0, **settings):
    """Returns how often each outcome came, and a description of each undocumented difference.

    The first `shown` of those are also printed, as they are found.
    """
    dice, user = random.Random(seed), unique("user")
    ours_namespace, their_namespace = plane.namespace(), plane.namespace()
    for namespace in (ours_namespace, their_namespace):
        rules = [
            rule("*", "configmaps secrets"),
            rule("get list create", "pods pods/exec pods/log pods/proxy"),
        ]
        plane.grant([*rules, rule("get list watch", "deployments", "apps")], user=user, namespace=namespace)
    everywhere = [rule("list watch", "podtemplates nodes"), rule("impersonate", "users", names=["nobody"])]
    plane.grant([*everywhere, rule("get list", "priorityclasses", "scheduling.k8s.io")], user=user)

    def normal(answer):
        body = answer.body.replace(their_namespace.encode(), ours_namespace.encode())
        return answer.status, _VOLATILE.sub(b"*", body)

    outcomes, faults = collections.Counter(), []
    cluster = {"cache": {"resources": ["configmaps", "podtemplates"]}}
    with (
        GatewayThread(plane, cluster, accessLog=False, **settings) as gateway,
        contextlib.closing(Clients(plane, user, gateway.port)) as through,
        contextlib.closing(Clients(plane, user, plane.servers[0].port)) as direct,
    ):
        for number in range(count):
            if number and number % 1000 == 0:
                print(f"{number:8,}  sent", flush=True)
            request = generate(dice)
            ours = through.send(request, ours_namespace)
            if refusal := next((why for why, applies in REFUSALS.items() if applies(request, ours)), None):
                outcomes[refusal] += 1
                continue
            # Both sides read the same objects. A write cannot be made twice, so each side has its own.
            theirs = direct.send(request, ours_namespace if request.reads else their_namespace)
            # The cluster's version moves on by itself, and a read from a cache may trail the last write.
            for _ in range(5 if request.reads else 0):
                if normal(ours) != normal(theirs):
                    ours, theirs = through.send(request, ours_namespace), direct.send(request, ours_namespace)
            if normal(ours) == normal(theirs):
                outcomes[f"the same {ours.status}"] += 1
            elif why := next((why for why, fits in DIFFERENCES.items() if fits(request, ours, theirs)), None):
                outcomes[why] += 1
            else:
                faults.append(f"{request!s:.600}\n  gateway: {ours!s:.400}\n  server:  {theirs!s:.400}")
                if len(faults) <= shown:
                    print(faults[-1], flush=True)
    return outcomes, faults
