"""What every result object shares: encoding, and the patient and study that it belongs to."""

import io
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from importlib.metadata import version
from typing import Any, BinaryIO, NamedTuple

from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag

from fundus_node.dicom.header import Header
from fundus_node.dicom.scope import MANUFACTURER

IMPLEMENTATION_UID = "2.25.139247124137043696663573755865277934916"
SOFTWARE_VERSION = version("fundus-node")
IMPLEMENTATION_NAME = f"FUNDUS_{SOFTWARE_VERSION}"[:16]
_ITEM = b"\xfe\xff\x00\xe0"


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True)
class Document:
    sop_class_uid: str
    sop_instance_uid: str
    content: bytes  # a whole DICOM file
    syntax: str = uid.ExplicitVRLittleEndian


def encode(**attributes: Any) -> bytes:
    """A dataset. A sequence is given as a tuple of encoded items.

    Reports differ in a few values only. Caching each element's bytes makes one far cheaper
    than building and writing a tree of pydicom datasets.
    """
    return b"".join(data for _, data in sorted(_element(*pair) for pair in attributes.items()))


def _element(keyword: str, value: Any) -> tuple[int, bytes]:
    small = not isinstance(value, bytes)
    return (_cached_element if small else _new_element)(keyword, value)


def _new_element(keyword: str, value: Any) -> tuple[int, bytes]:
    tag, vr = Tag(keyword), dictionary_VR(keyword)[:2]
    element: DataElement | RawDataElement
    if vr == "SQ":
        items = b"".join(_ITEM + len(item).to_bytes(4, "little") + item for item in value)
        element = RawDataElement(tag, vr, len(items), items, 0, False, True)
    else:  # identifiers are repeated as they came, valid or not
        element = DataElement(tag, vr, value, validation_mode=config.IGNORE)
    stream = DicomBytesIO()
    stream.is_little_endian, stream.is_implicit_VR = True, False
    write_data_element(stream, element, ["UTF8"])
    return int(tag), stream.getvalue()


_cached_element = lru_cache(maxsize=1024)(_new_element)


def coded(code: Code) -> tuple[bytes]:
    value, scheme, meaning = code
    return (encode(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning),)


def reference(source: Header, **more: Any) -> tuple[bytes]:
    sop_class, instance = source.sop_class_uid, source.sop_instance_uid
    return (encode(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance, **more),)


def new_uid() -> str:
    return str(uid.generate_uid(prefix=None))


def document(source: Header, sop_class: str, series_number: int, **attributes: Any) -> Document:
    """A new object in a new series of the source's study."""
    instance, now = new_uid(), datetime.now()
    issuer = (
        {"IssuerOfPatientID": source.issuer_of_patient_id} if source.issuer_of_patient_id else {}
    )
    dataset = encode(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=instance,
        PatientName=source.patient_name,
        PatientID=source.patient_id,
        PatientBirthDate=source.patient_birth_date,
        PatientSex=source.patient_sex,
        StudyInstanceUID=source.study_instance_uid,
        StudyID=source.study_id,
        StudyDate=source.study_date,
        StudyTime=source.study_time,
        AccessionNumber=source.accession_number,
        ReferringPhysicianName=source.referring_physician,
        SeriesInstanceUID=new_uid(),
        SeriesNumber=series_number,
        InstanceNumber=1,
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=MANUFACTURER,
        SoftwareVersions=SOFTWARE_VERSION,
        **issuer,
        **attributes,
    )
    meta = file_meta(sop_class, instance, uid.ExplicitVRLittleEndian)
    return Document(sop_class, instance, meta + dataset)


def file_meta(sop_class: str, instance: str, syntax: str) -> bytes:
    """What stands before the dataset in a DICOM file."""
    meta = encode(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=sop_class,
        MediaStorageSOPInstanceUID=instance,
        TransferSyntaxUID=syntax,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName=IMPLEMENTATION_NAME,
    )
    return bytes(128) + b"DICM" + encode(FileMetaInformationGroupLength=len(meta)) + meta


def skip_file_meta(file: BinaryIO) -> None:
    """In a file of ours, which always states the group's length."""
    file.seek(140)
    file.seek(int.from_bytes(file.read(4), "little"), io.SEEK_CUR)
