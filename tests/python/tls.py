"""TLS for the tests' servers."""

import ssl
import subprocess


def _certify(folder, name, *options):
    folder.mkdir(exist_ok=True)
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    files = "-keyout", key, "-out", certificate
    subprocess.run([*request.split(), "-subj", f"/CN={name}", *options, *files], check=True)
    return certificate, key


class Authority:
    def __init__(self, folder):
        self.folder = folder
        self.certificate, self.key = _certify(folder, folder.name)

    def issue(self, ip):
        """The files of a certificate and its key."""
        signer = "-CA", self.certificate, "-CAkey", self.key
        names = "-addext", f"subjectAltName=IP:{ip}", "-addext", "basicConstraints=CA:FALSE"
        return _certify(self.folder / ip, ip, *signer, *names)


def self_signed(folder, name="IP:127.0.0.1"):
    """A context for a server on loopback, and the file that a client must trust."""
    certificate, key = _certify(folder, "test", "-addext", f"subjectAltName={name}")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate
