"""200 handwritten digits that the model was not trained on. train.py says whose they are."""

import json
from pathlib import Path

import numpy as np
import numpy.typing as npt

MODEL = Path(__file__).with_name("digits.onnx")


def load_samples() -> tuple[npt.NDArray[np.float32], npt.NDArray[np.int64]]:
    """Images of shape [200, 1, 8, 8] with values from 0 to 1, and their labels."""
    samples = json.loads(Path(__file__).with_name("samples.json").read_text())
    pixels = [[int(level, 17) / 16 for level in sample["pixels"]] for sample in samples]
    labels = [sample["label"] for sample in samples]
    return np.array(pixels, np.float32).reshape(-1, 1, 8, 8), np.array(labels, np.int64)
