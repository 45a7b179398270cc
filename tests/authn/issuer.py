"""A stand-in for an OpenID Connect issuer, which publishes keys and signs whatever a test asks for."""

import base64
import json
import time

from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import get_default_algorithms

from tests.support import FaultyUpstream

WHOAMI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
ABSENT = object()


def whoami(client, token=None, **options):
    """The identity that the API server sees, or the status code of a refusal."""
    headers = {**options.pop("headers", {}), **({"Authorization": f"Bearer {token}"} if token else {})}
    answer = client.post(WHOAMI, json={}, headers=headers, **options)
    return answer.json()["status"]["userInfo"] if answer.is_success else answer.status_code


def encode(part):
    raw = part if isinstance(part, bytes) else json.dumps(part).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def new_key(algorithm="ES256"):
    curves = {"ES256": ec.SECP256R1(), "ES384": ec.SECP384R1(), "ES512": ec.SECP521R1()}
    if algorithm in curves:
        return ec.generate_private_key(curves[algorithm])
    return rsa.generate_private_key(65537, 2048)


def write_file(path, *issuers, version="v1", **more):
    document = {"apiVersion": f"apiserver.config.k8s.io/{version}", "kind": "AuthenticationConfiguration"}
    path.write_text(json.dumps({**document, "jwt": issuers, **more}, indent=1))
    return path


class Issuer(FaultyUpstream):
    def __init__(self, plane):
        super().__init__(plane, default=self._answer)
        self.keys = {"first": new_key()}

    def _answer(self, call):
        if call.path.endswith("/.well-known/openid-configuration"):
            issuer = self.url + call.path.removesuffix("/.well-known/openid-configuration")
            call.respond(200, {"issuer": issuer, "jwks_uri": f"{self.url}/keys"})
        elif call.path == "/keys":
            call.respond(200, {"keys": self.published()})
        else:
            call.respond(404)

    def published(self):
        kinds = get_default_algorithms()
        return [
            kinds["RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256"].to_jwk(key.public_key(), True)
            | {"kid": name}
            for name, key in self.keys.items()
        ]

    def spec(self, path="", **more):
        """An entry for the `jwt` list. Each `path` is an issuer of its own, with the same keys."""
        issuer = {
            "url": self.url + path,
            "audiences": ["gateway"],
            "certificateAuthority": self.plane.ca.cert.read_text(),
        }
        mappings = {"username": {"claim": "sub", "prefix": ""}, "groups": {"claim": "groups", "prefix": ""}}
        return {"claimMappings": mappings, **more, "issuer": issuer | more.get("issuer", {})}

    def token(self, path="", *, kid="first", alg="ES256", key=None, header=None, **claims):
        claims = {"iss": self.url + path, "aud": "gateway", "sub": "ann", "exp": at(3600), **claims}
        head = {"alg": alg, "kid": kid, **(header or {})}
        parts = ({name: v for name, v in part.items() if v is not ABSENT} for part in (head, claims))
        content = ".".join(map(encode, parts))
        key = None if alg == "none" else key or self.keys[kid]
        return f"{content}.{encode(get_default_algorithms()[alg].sign(content.encode(), key))}"


def at(seconds):
    return int(time.time()) + seconds
