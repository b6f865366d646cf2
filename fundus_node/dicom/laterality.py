"""The side as a header states it, from every place where it can live."""

import re

from pydicom import Dataset

from fundus_node.dicom.parse import codes, items, text
from fundus_node.verdict import Side, SideTag

_SIDES = dict.fromkeys(("L", "LEFT", "OS", "7771000", "G-A101"), Side.LEFT)
_SIDES |= dict.fromkeys(("R", "RIGHT", "OD", "24028007", "G-A100"), Side.RIGHT)
_NEITHER = {"B", "BOTH", "OU", "U", "51440002", "G-A102"}
_MODIFIERS = (
    ("AnatomicRegionSequence", "AnatomicRegionModifierSequence"),
    ("PrimaryAnatomicStructureSequence", "PrimaryAnatomicStructureModifierSequence"),
)


def side_tags(dataset: Dataset, frame: int) -> tuple[SideTag, ...]:
    """For one frame, counted from 0; the place with most authority comes first."""
    groups = items(dataset, "PerFrameFunctionalGroupsSequence")[frame : frame + 1]
    groups += items(dataset, "SharedFunctionalGroupsSequence")
    anatomy = [item for group in groups for item in items(group, "FrameAnatomySequence")]
    stated = [
        ("Image Laterality", text(dataset, "ImageLaterality")),
        *(("Frame Laterality", text(item, "FrameLaterality")) for item in anatomy),
        ("Laterality", text(dataset, "Laterality")),
        *(
            ("the anatomy code", code)
            for holder in (dataset, *anatomy)
            for path in _MODIFIERS
            for code in sorted(codes(holder, *path) | codes(holder, path[1]))
        ),
    ]
    stated = [(place, value.upper()) for place, value in stated]
    tags = [SideTag(place, _SIDES[value]) for place, value in stated if value in _SIDES]
    if tags or any(value in _NEITHER for _, value in stated):
        return tuple(dict.fromkeys(tags))
    return _hint(text(dataset, "SeriesDescription"))


def _hint(description: str) -> tuple[SideTag, ...]:
    # Capitals only: "os" and "od" are everyday words in Portuguese and Polish.
    words = set(re.findall(r"(?<![^\W_])O[DSU](?![^\W_])", description))
    if words in ({"OD"}, {"OS"}):
        return (SideTag("Series Description", _SIDES[words.pop()]),)
    return ()
