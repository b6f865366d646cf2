"""Send one object to one destination, by C-STORE or by STOW-RS."""

import contextlib
import io
import json
import uuid
from dataclasses import dataclass
from typing import BinaryIO, Protocol

import urllib3
from pydicom import Dataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from fundus_node.config import ClientTls, Config, Content, Destination
from fundus_node.dicom.sr import SR_CLASSES, as_class
from fundus_node.dicom.write import skip_file_meta
from fundus_node.errors import PeerError
from fundus_node.node import negotiation
from fundus_node.node.link import C_STORE, IDLE_SECONDS, Field, Link, Pdu
from fundus_node.node.negotiation import CONNECT_SECONDS, Offer
from fundus_node.node.tls import client_context
from fundus_node.store.outbox import Outgoing, State
from fundus_node.store.spool import Spool

PLAIN_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_MOST_CONTEXTS = 100
_CLASS_UNSUPPORTED = 0x0122


@dataclass(frozen=True)
class Answer:
    state: State
    detail: str | None = None


class Sender(Protocol):
    def send(self, outgoing: Outgoing) -> Answer:
        """Raises PeerError where the destination as a whole is out of reach."""

    def close(self) -> None: ...


def sender_for(config: Config, destination: Destination) -> Sender:
    spool = Spool(config.data_dir)
    if destination.url:
        return StowSender(destination, spool)
    return StoreSender(config.dicom.ae_title, destination, spool)


def _answer(status: int) -> Answer:
    if status == 0:
        return Answer(State.DELIVERED)
    if status == 1 or status >> 12 == 0xB:
        return Answer(State.DELIVERED, f"stored with warning {status:04X}")
    if status >> 8 == 0xA7:
        return Answer(State.PENDING, f"out of resources ({status:04X})")
    return Answer(State.PARKED, f"refused with status {status:04X}")


def _classes(outgoing: Outgoing) -> tuple[str, ...]:
    return SR_CLASSES if outgoing.kind is Content.SR else (outgoing.sop_class_uid,)


def _not_accepted(outgoing: Outgoing) -> Answer:
    names = ", ".join(uid.UID(sop_class).name for sop_class in _classes(outgoing))
    syntax = uid.UID(outgoing.transfer_syntax_uid).name
    return Answer(State.PARKED, f"the destination does not accept {names} in {syntax}")


class StoreSender:
    """Keeps its association open, since a new one costs more than a report."""

    def __init__(self, ae_title: str, destination: Destination, spool: Spool) -> None:
        self._ae_title = ae_title
        self._destination = destination
        self._spool = spool
        self._link: Link | None = None
        self._proposed: set[Offer] = set()
        self._accepted: dict[Offer, int] = {}
        self._message_id = 0

    def send(self, outgoing: Outgoing) -> Answer:
        stored_as = outgoing.transfer_syntax_uid
        others = PLAIN_SYNTAXES if stored_as in PLAIN_SYNTAXES else ()
        offers = [(c, s) for c in _classes(outgoing) for s in dict.fromkeys((stored_as, *others))]
        link = self._open(set(offers))
        for offer in (offer for offer in offers if offer in self._accepted):
            with self._dataset(outgoing, offer) as dataset:
                status = self._store(link, offer, outgoing.sop_instance_uid, dataset)
            if status != _CLASS_UNSUPPORTED:
                return _answer(status) if status is not None else Answer(State.PENDING, "no answer")
        return _not_accepted(outgoing)

    def _dataset(self, outgoing: Outgoing, offer: Offer) -> BinaryIO:
        """As it is stored, unless the destination takes it only in another form."""
        content = outgoing.content
        file = io.BytesIO(content) if content else self._spool.path(outgoing.file or "").open("rb")
        if offer == (outgoing.sop_class_uid, outgoing.transfer_syntax_uid):
            skip_file_meta(file)
            return file
        with file:
            dataset = as_class(file.read(), offer[0])
        converted = DicomBytesIO()
        converted.is_little_endian, converted.is_implicit_VR = True, offer[1] == PLAIN_SYNTAXES[1]
        write_dataset(converted, dataset)
        return io.BytesIO(converted.getvalue())

    def _store(self, link: Link, offer: Offer, instance: str, dataset: BinaryIO) -> int | None:
        self._message_id = self._message_id % 0xFFFF + 1
        command: dict[Field, int | str] = {
            Field.SOP_CLASS: offer[0],
            Field.COMMAND: C_STORE,
            Field.MESSAGE_ID: self._message_id,
            Field.PRIORITY: 0,
            Field.SOP_INSTANCE: instance,
        }
        with contextlib.suppress(OSError):
            link.send(self._accepted[offer], command, dataset)
            answer = link.receive()
            if answer and answer.number(Field.ANSWERS) == self._message_id:
                return answer.number(Field.STATUS)
        link.end(Pdu.ABORT)
        link.close()
        self._link = None
        return None

    def _open(self, needed: set[Offer]) -> Link:
        if self._link and needed <= self._proposed and not self._link.has_news():
            return self._link
        self.close()
        kept = self._proposed if len(self._proposed) < _MOST_CONTEXTS else set()
        self._proposed = needed | kept
        offers = sorted(self._proposed)
        self._link, self._accepted = negotiation.call(self._ae_title, self._destination, offers)
        return self._link

    def close(self) -> None:
        if self._link:
            negotiation.hang_up(self._link)
            self._link = None


class StowSender:
    def __init__(self, destination: Destination, spool: Spool) -> None:
        self._url = f"{(destination.url or '').rstrip('/')}/studies"
        self._spool = spool
        self._headers = {"Accept": "application/dicom+json"}
        if destination.token:
            self._headers["Authorization"] = f"Bearer {destination.token.get_secret_value()}"
        elif destination.username:
            password = destination.password.get_secret_value() if destination.password else ""
            self._headers |= urllib3.make_headers(basic_auth=f"{destination.username}:{password}")
        self._pool = urllib3.PoolManager(
            ssl_context=client_context(destination.tls or ClientTls()),
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=IDLE_SECONDS),
            retries=False,  # nor redirects: patient data goes only where the configuration says
        )

    def send(self, outgoing: Outgoing) -> Answer:
        for sop_class in _classes(outgoing):
            content = outgoing.content or self._spool.path(outgoing.file or "").read_bytes()
            if sop_class != outgoing.sop_class_uid:
                as_class(content, sop_class).save_as(stream := io.BytesIO())
                content = stream.getvalue()
            response = self.post(content)
            if response.status not in (200, 202, 409):
                state = State.PENDING if response.status >= 500 else State.PARKED
                return Answer(state, f"HTTP status {response.status}")
            if (status := _stow_status(response)) != _CLASS_UNSUPPORTED:
                return _answer(status)
        return _not_accepted(outgoing)

    def post(self, *files: bytes) -> urllib3.BaseHTTPResponse:
        boundary = uuid.uuid4().hex
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = b"".join(opening + file + b"\r\n" for file in files) + f"--{boundary}--\r\n".encode()
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        try:
            response = self._pool.request(
                "POST", self._url, body, headers=self._headers | {"Content-Type": kind}
            )
        except urllib3.exceptions.HTTPError as error:
            raise PeerError(f"cannot reach {self._url}: {error}") from None
        if 300 <= response.status < 400 or response.status in (401, 403, 404, 405, 408, 429):
            raise PeerError(f"{self._url} answered HTTP status {response.status}")
        if response.status == 200 and "html" in response.headers.get("Content-Type", ""):
            raise PeerError(f"{self._url} answered with a web page, such as a proxy's sign-in")
        return response

    def close(self) -> None:
        self._pool.clear()


def _stow_status(response: urllib3.BaseHTTPResponse) -> int:
    """The DIMSE status that a STOW-RS response amounts to. 202 can mean stored, or not."""
    try:
        body = Dataset.from_json(json.loads(response.data))
    except (ValueError, TypeError, AttributeError, KeyError):
        body = Dataset()
    for failed in body.get("FailedSOPSequence", ()):
        return int(failed.get("FailureReason") or 0x0110)
    if response.status == 200:
        return 0
    return 0xB000 if response.status == 202 and body.get("ReferencedSOPSequence") else 0x0110
