"""Throwaway certificate authorities, kept as files because the programs under test read files."""

import datetime
import ipaddress
import os
import secrets
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kubefront.testing.errors import texts

LOOPBACK = ("127.0.0.1", "::1", "localhost")
YEAR = datetime.timedelta(days=365)


@dataclass(frozen=True)
class KeyPair:
    """The paths of a PEM certificate and its key."""

    cert: Path
    key: Path


class Authority:
    """A new certificate authority that writes what it issues into `directory`."""

    def __init__(self, directory: Path, name: str = "ca") -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject(f"{name}-{secrets.token_hex(4)}", ())
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        builder = (
            self._builder(self._name, self._key, 10 * YEAR)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(usage, critical=True)
        )
        self.pair = self._save(name, builder, self._key)
        self.cert = self.pair.cert

    def client(
        self, user: str, groups: Sequence[str] = (), *, lifetime: datetime.timedelta = YEAR
    ) -> KeyPair:
        """A certificate that Kubernetes reads as this user in these groups."""
        key = ec.generate_private_key(ec.SECP256R1())
        builder = self._builder(_subject(user, texts("groups", groups)), key, lifetime).add_extension(
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False
        )
        return self._save(f"client-{secrets.token_hex(6)}", builder, key)

    def server(self, hosts: Sequence[str] = LOOPBACK, *, lifetime: datetime.timedelta = YEAR) -> KeyPair:
        """A serving certificate for these names and addresses."""
        names = [_host(host) for host in texts("hosts", hosts)]
        key = ec.generate_private_key(ec.SECP256R1())
        builder = (
            self._builder(_subject("server", ()), key, lifetime)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
        )
        return self._save(f"server-{secrets.token_hex(6)}", builder, key)

    def client_context(self, pair: KeyPair | None = None) -> ssl.SSLContext:
        """TLS settings that trust this authority alone, and present `pair` if given."""
        context = ssl.create_default_context(cafile=self.cert)
        if pair is not None:
            context.load_cert_chain(pair.cert, pair.key)
        return context

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: datetime.timedelta
    ) -> x509.CertificateBuilder:
        end = datetime.datetime.now(datetime.UTC) + lifetime
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            # A negative lifetime gives a certificate that has expired.
            .not_valid_before(end - abs(lifetime) - datetime.timedelta(hours=1))
            .not_valid_after(end)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(issuer_id, critical=False)
        )

    def _save(self, stem: str, builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> KeyPair:
        pair = KeyPair(self._directory / f"{stem}.crt", self._directory / f"{stem}.key")
        certificate = builder.sign(self._key, hashes.SHA256())
        pair.cert.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        write_private(pair.key, key.private_bytes(encoding, form, serialization.NoEncryption()))
        return pair


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, also where a more open one stood."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)


def _subject(name: str, groups: Sequence[str]) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
