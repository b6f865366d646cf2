"""When the configured certificates expire."""

from datetime import datetime
from pathlib import Path

from cryptography import x509

from fundus_node.config import ClientTls, ServerTls


def expiries(tls: ServerTls | ClientTls) -> dict[Path, datetime]:
    found = {}
    for path in (path for name, path in tls if path and name != "key"):
        ends = [c.not_valid_after_utc for c in x509.load_pem_x509_certificates(path.read_bytes())]
        # Every link of a chain is needed, but any one of a list of authorities will do.
        found[path] = min(ends) if path == tls.certificate else max(ends)
    return found
