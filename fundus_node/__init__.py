"""Which eye a fundus photograph shows, and its glaucoma screening score."""

import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fundus_node.analysis import Analysis, Analyzer

__all__ = ["analyze"]

_LOCK = threading.Lock()


def analyze(
    path: str | os.PathLike[str],
    *,
    model_dir: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> "Analysis":
    """Analyse one DICOM or picture file. One that cannot be read gives the outcome `failed`."""
    from fundus_node.analysis import Request

    with _LOCK:
        analyzer = _analyzer(Path(model_dir).absolute() if model_dir else None, device)
        return analyzer.analyze([Request(Path(path))])[0]


@lru_cache(maxsize=2)
def _analyzer(model_dir: Path | None, device: str) -> "Analyzer":
    # Imported late, so that the command line starts quickly.
    from fundus_node.analysis import Analyzer
    from fundus_node.vision.bundle import Bundle
    from fundus_node.vision.engines import choose_device

    return Analyzer(Bundle.open(model_dir), choose_device(device))
