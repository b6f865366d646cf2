"""Decode JPEG of any process, and refuse a damaged stream that a decoder would fill with grey."""

import re
import struct
from dataclasses import dataclass

import imagecodecs
import numpy as np
import simplejpeg

from fundus_node.dicom import colour, limits
from fundus_node.dicom.colour import Pixels
from fundus_node.errors import UnreadableError

START = b"\xff\xd8"
_MARKER = re.compile(rb"\xff([^\x00\xff])")
_LOSSLESS, _JPEG_LS, _PROGRESSIVE, _SCAN = 0xC3, 0xF7, 0xC2, 0xDA
_FRAME_MARKERS = {*range(0xC0, 0xD0), _JPEG_LS} - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 10_000
_DAMAGED = "the JPEG is cut short or scrambled"


@dataclass(frozen=True)
class _Frame:
    process: int
    bits: int
    rows: int
    columns: int
    components: int
    stream: bytes  # without stray bytes between its segments


def decode(stream: bytes, ybr: bool = True) -> Pixels:
    """Goes by what the stream is, not by what a header calls it. EXIF orientation is ignored."""
    frame = _frame(stream)
    colour.check_size(frame.rows, frame.columns)
    if frame.process == _PROGRESSIVE and frame.stream.count(b"\xff\xda") > limits.JPEG_SCANS:
        raise UnreadableError(f"the JPEG has more than {limits.JPEG_SCANS} scans")
    try:
        if frame.process == _JPEG_LS:
            return colour.to_rgb(imagecodecs.jpegls_decode(stream), frame.bits, ybr)
        if frame.process == _LOSSLESS or frame.bits != 8:
            return _decode_samples(frame, ybr)
        rgb = _decode_reduced(frame, frame.stream)
        red, green, blue = colour.surround(rgb)
        if (max(red, blue) < 40 and green > 110) or (
            red < 40 and abs(green - 128) + abs(blue - 128) < 12
        ):
            return _decode_samples(frame, ybr)  # black came out coloured: the markers misled
        return rgb
    except (ValueError, RuntimeError) as error:
        raise UnreadableError(f"{_DAMAGED}: {error}") from None


def _frame(stream: bytes) -> _Frame:
    kept, found, at = [START], None, len(START)
    for _ in range(_MOST_SEGMENTS):
        marker = _MARKER.search(stream, at)
        if marker is None or len(stream) < marker.end() + 8:
            break
        kind, start = marker[1][0], marker.end()
        if kind == _SCAN and found:
            return _Frame(*found, b"".join([*kept, memoryview(stream)[marker.start() :]]))
        if kind in _FRAME_MARKERS:
            found = (kind, *struct.unpack_from(">BHHB", stream, start + 2))
        at = start + int.from_bytes(stream[start : start + 2])
        kept.append(stream[marker.start() : at])
    raise UnreadableError(f"{_DAMAGED}: it has no image header")


def _decode_reduced(frame: _Frame, stream: bytes) -> Pixels:
    n = colour.reduction(frame.rows, frame.columns)
    size = {"min_height": -(-frame.rows // n), "min_width": -(-frame.columns // n)}
    try:
        return np.asarray(simplejpeg.decode_jpeg(stream, **size))
    except ValueError as error:
        if not _harmless(str(error), stream):
            raise
    return np.asarray(simplejpeg.decode_jpeg(stream, strict=False, **size))


def _harmless(warning: str, stream: bytes) -> bool:
    """Cameras pad before the end marker. Other bytes left over mean that decoding lost its way."""
    spare = re.search(r"(\d+) extraneous bytes before marker 0xd9", warning)
    if not spare:
        return False
    end = stream.rfind(b"\xff\xd9")
    return len(set(stream[end - int(spare[1]) : end])) == 1


def _decode_samples(frame: _Frame, ybr: bool) -> Pixels:
    space = "RGB" if frame.components == 3 else None  # the same in and out: no conversion
    samples = imagecodecs.jpeg8_decode(frame.stream, colorspace=space, outcolorspace=space)
    # This decoder keeps its warnings to itself, and fills in mid-grey once the data run out.
    grey = 1 << (frame.bits - 1)
    if (samples[-1, -8:] == grey).all() and not (samples[0, :8] == grey).all():
        raise UnreadableError(_DAMAGED)
    return colour.to_rgb(samples, frame.bits, ybr)
