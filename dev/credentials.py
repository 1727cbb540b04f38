"""The certificates of a throwaway cluster, and kubeconfigs that use them."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

CONTEXT = "sublet-local"


class Credentials:
    """A certificate authority, and one certificate that both the API server and the administrator use."""

    def __init__(self, directory: Path) -> None:
        self.authority = directory / "ca.crt"
        self.certificate = directory / "admin.crt"
        self.key = directory / "admin.key"

    def create(self, addresses: Sequence[str]) -> None:
        authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
        issuer = x509.Name.from_rfc4514_string(f"CN={CONTEXT}")
        now = datetime.now(UTC)
        template = (
            x509.CertificateBuilder()
            .issuer_name(issuer)
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=365))
            # Python 3.13 and later refuse a chain without key identifiers and key usage.
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False)
        )
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        authority = (
            template.subject_name(issuer)
            .public_key(authority_key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
            .add_extension(signs_certificates, True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(authority_key.public_key()), False)
        )
        hosts = ("localhost", "kubernetes", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")
        names = [*map(x509.DNSName, hosts), *(x509.IPAddress(ip_address(address)) for address in addresses)]
        admin = (
            template.subject_name(x509.Name.from_rfc4514_string("CN=admin,O=system:masters"))
            .public_key(key.public_key())
            .add_extension(x509.SubjectAlternativeName(names), False)
        )
        pem = serialization.Encoding.PEM
        for file, unsigned in ((self.authority, authority), (self.certificate, admin)):
            signed = unsigned.serial_number(x509.random_serial_number()).sign(authority_key, hashes.SHA256())
            file.write_bytes(signed.public_bytes(pem))
        layout = serialization.PrivateFormat.TraditionalOpenSSL
        _write_private(self.key, key.private_bytes(pem, layout, serialization.NoEncryption()))

    def write_kubeconfig(self, file: Path, server: str) -> None:
        cluster = {"server": server, "certificate-authority-data": _encoded(self.authority)}
        user = {"client-certificate-data": _encoded(self.certificate), "client-key-data": _encoded(self.key)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": "admin", "user": user}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": "admin"}}],
            "current-context": CONTEXT,
        }
        _write_private(file, yaml.safe_dump(config).encode())


def _encoded(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()


def _write_private(file: Path, content: bytes) -> None:
    file.unlink(missing_ok=True)
    file.touch(mode=0o600)
    file.write_bytes(content)
