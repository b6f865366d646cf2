"""Rebuild sample_dicom/: `python -m tests.build_samples`."""

from pathlib import Path

import cv2
import numpy as np

from tests.photographs import photograph, retina, save

SAMPLES = Path(__file__).parents[1] / "sample_dicom"
CREDIT = "Retina: Mikael Häggström (2014), CC0, through scikit-image. The patient is fictional."


def samples():
    left = retina()
    yield "left_eye", left, "L"
    yield "right_eye", left[:, ::-1], "R"
    yield "wrongly_tagged", left, "R"
    yield "untagged", left, None
    yield "ungradable", (cv2.GaussianBlur(left, (0, 0), 40) * 0.3).astype(np.uint8), "L"
    page = np.full_like(left, 245)
    for line in range(1, 14):
        words = "A scanned consent form, filed among the photographs"
        cv2.putText(page, words, (60, 70 * line), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (20, 20, 20), 2)
    yield "not_a_fundus", page, "L"


def build(folder):
    for n, (name, pixels, side) in enumerate(samples(), 1):
        identity = {
            "PatientName": f"Sample^{name.replace('_', ' ').title()}",
            "PatientID": f"SAMPLE-{n}",
        }
        dataset = photograph(pixels, side=side, seed=name, ImageComments=CREDIT, **identity)
        save(dataset, folder / f"{name}.dcm")


if __name__ == "__main__":
    build(SAMPLES)
