"""TLS 1.2 or later, for both directions."""

import ssl

from fundus_node.config import ClientTls, ServerTls
from fundus_node.errors import ConfigError


def server_context(tls: ServerTls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.client_ca)
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise _unusable(tls, error) from None
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED if tls.client_ca else ssl.CERT_NONE
    return context


def client_context(tls: ClientTls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise _unusable(tls, error) from None
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context


def _unusable(tls: ServerTls | ClientTls, error: OSError) -> ConfigError:
    files = ", ".join(str(path) for _, path in tls if path)
    return ConfigError(f"cannot load the TLS files {files}: {error.strerror}")
