"""Exports an image classifier from Hugging Face to ONNX, with its labels beside it as .json.

This step needs torch, onnxscript and transformers. Classifying with the file needs none of them.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import torch
import transformers

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    network = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
    torch.onnx.export(network.eval(), (torch.zeros(1, 3, 224, 224),), path, verbose=False, **names)
    labels = [label for _, label in sorted(network.config.id2label.items())]
    path.with_suffix(".json").write_text(json.dumps(labels))
