"""The C-STORE and C-ECHO SCP."""

import socket
import socketserver
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydicom import uid
from pynetdicom import Association, evt
from pynetdicom.events import Event
from pynetdicom.presentation import build_context
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from fundus_node.config import Config
from fundus_node.dicom.pixels import DECODED_SYNTAXES
from fundus_node.errors import ConfigError, StoreError
from fundus_node.node.admission import Refusal, admit
from fundus_node.node.intake import Intake
from fundus_node.node.logs import describe, log
from fundus_node.node.network import VERIFICATION, Meter, application
from fundus_node.node.signals import Bells, Stop
from fundus_node.node.tls import server_context
from fundus_node.store import trail
from fundus_node.store.database import Database

GREETING_SECONDS = 10  # for the TLS handshake, and again for the association request
CONNECTIONS_PER_ADDRESS = 128
_DRAIN_SECONDS = 5
_REFUSALS_PER_MINUTE = 100


class _Server(ThreadedAssociationServer):
    request_queue_size = 128
    daemon_threads = True


class Receiver:
    def __init__(self, config: Config, database: Database, bells: Bells) -> None:
        self._config = config
        self._database = database
        self._intake = Intake(config, database, bells)
        self._tls = server_context(config.dicom.tls) if config.dicom.tls else None
        self._lock = threading.Lock()
        self._connections: Counter[str] = Counter()
        self._admitted: set[Association] = set()
        self._minute = 0
        self._refused: set[tuple[str, str, str]] = set()  # within that minute

    def run(self, stop: Stop, ready: Callable[[], None]) -> None:
        dicom, receiver = self._config.dicom, self

        class Handler(RequestHandler):
            def handle(self) -> None:
                receiver._serve(self)

        ae = application(dicom.ae_title)
        ae.maximum_associations = 1 << 30  # it would count silent connections too; `_admit` counts
        try:
            server: Any = ae.make_server(
                (dicom.host, dicom.port),
                contexts=[build_context(VERIFICATION)],
                server_class=_Server,
                request_handler=Handler,
            )
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {dicom.host}:{dicom.port}: {error.strerror}"
            ) from None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ready()
        while not stop:
            stop.sleep(1)
        socketserver.BaseServer.shutdown(server)  # pynetdicom's own expects `start_server`
        server.socket.close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._admitted and time.monotonic() < deadline:
            time.sleep(0.05)

    def _serve(self, handler: Any) -> None:
        """One connection from start to end, in a thread of its own."""
        address = handler.client_address[0]
        with self._lock:
            self._connections[address] += 1
            crowded = self._connections[address] > CONNECTIONS_PER_ADDRESS
        try:
            if crowded:
                reason = f"more than {CONNECTIONS_PER_ADDRESS} connections from one address"
                self._record("", address, Refusal(reason, "find out what opens them"))
            elif self._greet(handler, address):
                self._associate(handler, address)
        except Exception as error:  # the edge of an association
            log.error("association failed", address=address, error=describe(error))
        finally:
            handler.request.close()
            with self._lock:
                self._connections -= Counter([address])

    def _greet(self, handler: Any, address: str) -> bool:
        """Wait here, where it costs nothing: pynetdicom would poll a silent client every 1 ms."""
        handler.request.settimeout(GREETING_SECONDS)
        try:
            if not handler.request.recv(1, socket.MSG_PEEK):
                return False
            if self._tls:
                handler.request = self._tls.wrap_socket(handler.request, server_side=True)
        except ssl.SSLError as error:
            remedy = "set the sender to TLS 1.2 or later, and check both ends' certificates"
            self._record("", address, Refusal(f"the TLS handshake failed: {error.reason}", remedy))
            return False
        except OSError:
            return False
        return True

    def _associate(self, handler: Any, address: str) -> None:
        association = handler._create_association()
        association.daemon = association.dul.daemon = True
        meter = Meter(association)
        association.bind(evt.EVT_REQUESTED, self._admit)
        association.bind(
            evt.EVT_CONN_CLOSE, lambda _: self._record_excess(association, meter, address)
        )
        association.start()
        association.join()
        with self._lock:
            self._admitted.discard(association)

    def _record_excess(self, association: Association, meter: Meter, address: str) -> None:
        if meter.exceeded:
            remedy = "the sender still holds it; have it keep to the conformance statement's limits"
            self._record(association.requestor.ae_title, address, Refusal(meter.exceeded, remedy))

    def _admit(self, event: Event) -> None:
        association = event.assoc
        try:
            self._decide(association)
        except Exception as error:  # pynetdicom would swallow it, and let the caller in
            log.error("association failed", error=describe(error))
            association.abort()

    def _decide(self, association: Association) -> None:
        request: Any = association.requestor.primitive
        calling, address = request.calling_ae_title, association.requestor.address
        answer = admit(self._config, calling, request.called_ae_title, address)
        most = self._config.dicom.max_associations
        with self._lock:
            if not isinstance(answer, Refusal) and len(self._admitted) >= most:
                remedy = "raise dicom.max_associations, or have the sender close idle ones"
                answer = Refusal(f"{most} associations are open already", remedy, (2, 3, 2))
            if not isinstance(answer, Refusal):
                self._admitted.add(association)
        if isinstance(answer, Refusal):
            self._record(calling, address, answer)
            association.acse.send_reject(*answer.rejection)
            association.kill()
            return
        for context in request.presentation_context_definition_list:
            context.transfer_syntax = _by_preference(context.transfer_syntax)
        association.bind(evt.EVT_C_STORE, self._intake.store, [answer.mirrored])

    def _record(self, calling: str, address: str, refusal: Refusal) -> None:
        """Once a minute for each cause, so that a sender in a loop cannot fill the store."""
        cause, minute = (calling, address, refusal.reason), int(time.monotonic() // 60)
        with self._lock:
            if minute != self._minute:
                self._minute, self._refused = minute, set()
            if cause in self._refused or len(self._refused) >= _REFUSALS_PER_MINUTE:
                return
            self._refused.add(cause)
        log.warning(
            "refused", source=calling, address=address, reason=refusal.reason, remedy=refusal.remedy
        )
        try:
            trail.note_refusal(self._database, *cause, refusal.remedy)
        except StoreError as error:
            log.error("refusal not recorded", error=describe(error))


def _by_preference(offered: list[uid.UID]) -> list[uid.UID]:
    """The sender's own order, which spares it a recompression, among what we can decode."""
    order = sorted(offered, key=lambda syntax: syntax not in DECODED_SYNTAXES)
    if order[:1] == [uid.ImplicitVRLittleEndian] and uid.ExplicitVRLittleEndian in order:
        return [uid.ExplicitVRLittleEndian]  # keeps the types of private elements
    return order
