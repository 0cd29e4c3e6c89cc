"""Names what pictures show, with the file that export_classifier.py wrote. It needs Pillow."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageOps

import hotshoe

# ImageNet's classifiers were trained on a centre crop, with each colour channel standardized.
_SIDE, _MARGIN = 224, 16
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_GUESSES = 3


def pixels(path: Path) -> npt.NDArray[np.float32]:
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    square = ImageOps.crop(ImageOps.fit(upright, (_SIDE + 2 * _MARGIN,) * 2), _MARGIN)
    standard = (np.asarray(square) / 255 - _MEAN) / _DEVIATION
    return np.asarray(standard.transpose(2, 0, 1)[None], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--backend")
    given = parser.parse_args()
    labels = json.loads(given.model.with_suffix(".json").read_text())
    module = hotshoe.load(given.model, given.backend)
    for path in given.pictures:
        logits = module(pixels(path))[0][0]
        powers = np.exp(logits - logits.max())
        best = np.argsort(-logits)[:_GUESSES]
        print(
            f"{path}: " + "; ".join(f"{labels[i]} ({powers[i] / powers.sum():.0%})" for i in best)
        )


if __name__ == "__main__":
    main()
