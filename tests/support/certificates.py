import subprocess

from .programs import require


def self_signed(folder):
    """The paths of a certificate for 127.0.0.1 and its key. The pair serves as authority, server and client."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = [require("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key
