"""A private certificate authority."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass
class Certificate:
    """The paths of a PEM certificate and its key. In a conf: `tls: {certificate.yaml}`."""

    cert: Path
    key: Path

    @property
    def yaml(self):
        return f"{{cert: {self.cert}, key: {self.key}}}"

    @property
    def der(self):
        return ssl.PEM_cert_to_DER_cert(self.cert.read_text())

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


class Authority:
    """`cert` is the path of the root to trust; `localhost` is a Certificate for localhost and 127.0.0.1."""

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Test authority {directory.name}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.cert = self._sign(self._name, self._key, 1, x509.BasicConstraints(True, None), usage).cert
        self.localhost = self.issue("localhost", "127.0.0.1")

    def issue(self, *names, days=1, key=None):
        """A Certificate for these names or addresses, for a server or a client. `days=-1` has expired."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        return self._sign(_name(names[0]), key, days, x509.SubjectAlternativeName(map(_alternative, names)),
                          x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()))

    def client_context(self, alpn=()):
        context = ssl.create_default_context(cafile=self.cert)
        if alpn:
            context.set_alpn_protocols(alpn)
        return context

    def _sign(self, subject, key, days, *extensions):
        now, serial = datetime.now(timezone.utc), x509.random_serial_number()
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), serial,
                                          now - timedelta(days=2), now + timedelta(days=days))
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        pem = serialization.Encoding.PEM
        files = Certificate(self._directory / f"{serial:x}.crt", self._directory / f"{serial:x}.key")
        files.cert.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        files.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return files


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
