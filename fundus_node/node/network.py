"""pynetdicom, set up the same way for every association."""

import contextlib
import socket
from collections.abc import Sequence
from typing import Any, cast

from pynetdicom import AE, Association, _config, evt
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext

from fundus_node.config import Destination
from fundus_node.dicom import limits
from fundus_node.dicom.write import IMPLEMENTATION_NAME, IMPLEMENTATION_UID
from fundus_node.errors import PeerError
from fundus_node.node.tls import client_context

_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
_config.UNRESTRICTED_STORAGE_SERVICE = True  # private classes too
_config.STORE_SEND_CHUNKED_DATASET = True  # a file is sent as its own bytes, never re-encoded

VERIFICATION = "1.2.840.10008.1.1"
IDLE_SECONDS = 60
CONNECT_SECONDS = 5


def application(ae_title: str) -> AE:
    ae = AE(ae_title)
    ae.implementation_class_uid = IMPLEMENTATION_UID
    ae.implementation_version_name = IMPLEMENTATION_NAME
    ae.maximum_pdu_size = limits.PDU_BYTES
    ae.connection_timeout = CONNECT_SECONDS
    ae.acse_timeout = 10
    ae.dimse_timeout = ae.network_timeout = IDLE_SECONDS
    return ae


class Meter:
    """Reads a connection in pynetdicom's place, which would take any amount, 4 kB at a time."""

    def __init__(self, association: Association) -> None:
        self._transport = cast(Any, association.dul.socket)
        self._bytes = 0  # of the message now arriving
        self.exceeded: str | None = None
        self._transport.recv = self._receive
        self._transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._transport.socket.settimeout(IDLE_SECONDS)
        association.bind(evt.EVT_DIMSE_RECV, self._message_ended)

    def _message_ended(self, _: Event) -> None:
        self._bytes = 0

    def _receive(self, count: int) -> memoryview:
        self._bytes += count
        if count > limits.PDU_BYTES:
            self.exceeded = f"a PDU is larger than {limits.PDU_BYTES >> 20} MiB"
        elif self._bytes > limits.OBJECT_BYTES:
            self.exceeded = f"an object is larger than {limits.OBJECT_BYTES >> 20} MiB"
        if self.exceeded:
            raise ConnectionAbortedError(self.exceeded)
        connection, view, filled = self._transport.socket, memoryview(bytearray(count)), 0
        while filled < count and (read := connection.recv_into(view[filled:])):
            filled += read
        # A peer without TCP_NODELAY waits for our delayed acknowledgement: 40 ms an image.
        with contextlib.suppress(AttributeError, OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return view[:filled]


def associate(
    ae_title: str,
    peer: Destination,
    contexts: Sequence[PresentationContext],
    handlers: Sequence[Any] = (),
    roles: Sequence[Any] = (),
) -> Association:
    """The result is established, unless the peer accepted the call but none of the contexts."""
    assert peer.host and peer.port and peer.ae_title
    opened: list[Meter] = []
    where = f"{peer.ae_title} at {peer.host}:{peer.port}"
    try:
        association = application(ae_title).associate(
            peer.host,
            peer.port,
            list(contexts),
            peer.ae_title,
            max_pdu=limits.PDU_BYTES,
            ext_neg=list(roles),
            tls_args=(client_context(peer.tls), peer.host) if peer.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, lambda e: opened.append(Meter(e.assoc))), *handlers],
        )
    except OSError as error:
        raise PeerError(f"cannot reach {where}: {error.strerror}") from None
    if association.is_established or association.rejected_contexts:
        _keep_answers_for_the_caller(association)
        return association
    if association.is_rejected:
        reason = association.acceptor.primitive.reason_str  # type: ignore[union-attr]
        raise PeerError(f"{where} rejected the association: {reason}")
    if opened:
        raise PeerError(f"{where} broke off the association; do both ends agree on TLS?")
    raise PeerError(
        f"cannot connect to {where}" + (", or its certificate is not trusted" if peer.tls else "")
    )


def _keep_answers_for_the_caller(association: Association) -> None:
    """Between two requests in quick succession, pynetdicom's background thread can wake late, take
    an answer meant for the second and drop it. Only that thread asks without blocking."""
    dimse = cast(Any, association.dimse)
    get = dimse.get_msg
    dimse.get_msg = lambda block=False: get(block=True) if block else (None, None)


def accepted(association: Association) -> set[tuple[str, str]]:
    """Pairs of SOP class and transfer syntax."""
    return {(str(c.abstract_syntax), c.transfer_syntax[0]) for c in association.accepted_contexts}
