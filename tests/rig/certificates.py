"""Certificate authorities that last for one test."""

import datetime
import ipaddress
import itertools

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_serials = itertools.count(1)


class Authority:
    def __init__(self, folder):
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"authority {next(_serials)}")
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)  # signs certificates and CRLs
        self.ca = self._sign(self._name, self._key, 1, x509.BasicConstraints(True, None), usage)

    def issue(self, host="127.0.0.1", days=1):
        """The files of a certificate and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        known_as = (
            x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        )
        cert = self._sign(_name("holder"), key, days, x509.SubjectAlternativeName([known_as]))
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        cert.with_suffix(".key").write_bytes(pem)
        return cert, cert.with_suffix(".key")

    def _sign(self, subject, key, days, *extensions):
        now, serial = datetime.datetime.now(datetime.UTC), next(_serials)
        start, end = now - datetime.timedelta(9), now + datetime.timedelta(days)
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), serial, start, end)
        for extension in [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ]:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        signed = builder.sign(self._key, hashes.SHA256())
        path = self._folder / f"{serial}.crt"
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        return path


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
