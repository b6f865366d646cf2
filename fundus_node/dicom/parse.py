"""Bytes to a pydicom dataset, at a cost that the limits bound."""

import io
import zlib

import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset

from fundus_node.dicom import limits
from fundus_node.errors import UnreadableError

_PREAMBLE = 132
_TOO_DEEP = f"sequences are nested more than {limits.SEQUENCE_DEPTH} deep"


class _Metered(io.BytesIO):
    """A few megabytes of empty items would otherwise become gigabytes of objects."""

    reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads += 1
        if self.reads > limits.HEADER_READS:
            raise UnreadableError("the header has too many elements")
        return super().read(size)


def looks_like_dicom(data: bytes) -> bool:
    """With a preamble, or starting straight at the file meta group or the first usual group."""
    return (
        data[128:132] == b"DICM" or data[:4] == b"DICM" or data[:2] in (b"\2\0", b"\10\0", b"\0\10")
    )


def parse(data: bytes, *, pixels: bool = True) -> Dataset:
    stream = _Metered(data[4:] if data[:4] == b"DICM" and data[128:132] != b"DICM" else data)
    try:
        dataset = _read(stream, pixels)
    except UnreadableError:
        raise
    except RecursionError:
        raise UnreadableError(_TOO_DEEP) from None
    except Exception as error:  # pydicom raises many kinds, and their text can quote the header
        if stream.reads > limits.HEADER_READS:
            raise UnreadableError("the header has too many elements") from None
        raise UnreadableError(f"the DICOM header is damaged ({type(error).__name__})") from None
    _check_depth(dataset, 0)
    return dataset


def _read(stream: _Metered, pixels: bool) -> Dataset:
    stream.seek(_PREAMBLE if stream.getvalue()[128:132] == b"DICM" else 0)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        return _read_deflated(stream, pixels)
    stream.seek(0)
    dataset = pydicom.dcmread(stream, force=True, stop_before_pixels=not pixels)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _syntax_of(dataset)
    return dataset


def _read_deflated(stream: _Metered, pixels: bool) -> Dataset:
    """pydicom would inflate without bound."""
    start, inflater = stream.tell(), zlib.decompressobj(-zlib.MAX_WBITS)
    size = 0
    while chunk := stream.read(1 << 14):  # counted first, so that a bomb is never held in memory
        size += len(inflater.decompress(chunk))
        if size > limits.OBJECT_BYTES:
            raise UnreadableError(f"it inflates to more than {limits.OBJECT_BYTES >> 20} MiB")
    inflated = _Metered(zlib.decompress(stream.getvalue()[start:], -zlib.MAX_WBITS))
    dataset = pydicom.dcmread(inflated, force=True, stop_before_pixels=not pixels)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def _syntax_of(dataset: Dataset) -> uid.UID:
    implicit, little_endian = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian


def _check_depth(dataset: Dataset, depth: int) -> None:
    if depth > limits.SEQUENCE_DEPTH:
        raise UnreadableError(_TOO_DEEP)
    for element in dataset.values():  # sequences of stated length stay raw until they are asked for
        if element.VR == "SQ" and not isinstance(element, RawDataElement):
            for item in element.value:
                _check_depth(item, depth + 1)


def text(dataset: Dataset, keyword: str) -> str:
    """A value as DICOM writes it, with backslashes between parts; empty if absent."""
    value = dataset.get(keyword)
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, pydicom.multival.MultiValue):
        value = "\\".join(map(str, value))
    return "" if value is None else str(value).replace("\0", "").strip()


def number(dataset: Dataset, keyword: str) -> float | None:
    try:
        return float(text(dataset, keyword))
    except ValueError:
        return None


def items(dataset: Dataset, *path: str) -> list[Dataset]:
    """Every item at the end of a path of sequences."""
    if not path:
        return [dataset]
    stored = dataset.get_item(path[0])
    if isinstance(stored, RawDataElement) and stored.length > limits.SEQUENCE_BYTES:
        raise UnreadableError(f"{path[0]} is larger than {limits.SEQUENCE_BYTES >> 20} MiB")
    sequence = dataset.get(path[0])
    if not isinstance(sequence, pydicom.Sequence):
        return []
    return [found for item in sequence for found in items(item, *path[1:])]


def codes(dataset: Dataset, *path: str) -> set[str]:
    """Code values. Schemes are among them, because some devices swap the two."""
    keywords = ("CodeValue", "CodingSchemeDesignator")
    return {text(item, keyword).upper() for item in items(dataset, *path) for keyword in keywords}
