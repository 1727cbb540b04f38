"""The webhook's self-signed certificate. Keys are never stored: each replica makes one at start-up and monthly."""

import base64
import ipaddress
import re
import secrets
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = timedelta(days=90)
_RENEW_AFTER = timedelta(days=30)
_MOST_OTHERS = 7
_PEM = rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\n"


@dataclass(frozen=True)
class Certificate:
    hosts: tuple[str, ...]
    made: datetime
    pem: bytes
    _key: bytes

    @classmethod
    def make(cls, hosts: Sequence[str], now: datetime) -> "Certificate":
        key = ec.generate_private_key(ec.SECP256R1())
        # Each certificate needs a name of its own, because TLS clients search a bundle by name.
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"sublet-{secrets.token_hex(8)}")])
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))  # The API server's clock may be behind.
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return cls(tuple(hosts), now, certificate.public_bytes(pem), private)

    def due(self, hosts: Sequence[str], now: datetime) -> bool:
        return tuple(hosts) != self.hosts or now > self.made + _RENEW_AFTER

    def added_to(self, bundle: str) -> str:
        """Returns the caBundle with this certificate in it.

        Each replica has its own certificate, so the bundle keeps the latest few of the others. If one that is in use is
        dropped, its replica soon adds it again.
        """
        others = re.findall(_PEM, base64.b64decode(bundle))
        return (
            bundle if self.pem in others else base64.b64encode(b"".join([*others[-_MOST_OTHERS:], self.pem])).decode()
        )

    def load_into(self, context: ssl.SSLContext) -> None:
        with tempfile.NamedTemporaryFile() as file:  # The ssl module loads keys only from files.
            file.write(self._key + self.pem)
            file.flush()
            context.load_cert_chain(file.name)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
