"""Makes digits.onnx and samples.json. It needs torch, onnxscript and scikit-learn.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), as scikit-learn ships it: 1,797 labelled images of 8 by 8 pixels.
"""

import json
from pathlib import Path

import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

_FOLDER = Path(__file__).parent
_HELD_OUT = 200
_BRIGHTEST = 16


def _network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 4 * 4, 10)),
    )


def _export(network: nn.Module, example: torch.Tensor) -> None:
    path = _FOLDER / "digits.onnx"
    torch.onnx.export(
        nn.Sequential(network, nn.Softmax(1)).eval(),
        (example,),
        path,
        input_names=["pixels"],
        output_names=["probabilities"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        external_data=False,
    )
    model = onnx.load(path)
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.input,
        *model.graph.output,
        *model.graph.value_info,
    ):
        del part.metadata_props[:]  # Stack traces, with the paths of the machine that exported it.
    onnx.save(model, path)


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / _BRIGHTEST
    labels = torch.tensor(digits.target)
    held_out, training = torch.randperm(len(images)).split([_HELD_OUT, len(images) - _HELD_OUT])

    network = _network()
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    for _ in range(30):
        for batch in training[torch.randperm(len(training))].split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    _export(network, images[:2])

    # A character for each pixel, from "0" to "g".
    samples = [
        json.dumps(
            {
                "label": int(labels[i]),
                "pixels": "".join("0123456789abcdefg"[int(p)] for p in digits.data[i]),
            }
        )
        for i in held_out.tolist()
    ]
    (_FOLDER / "samples.json").write_text("[\n" + ",\n".join(samples) + "\n]\n")


if __name__ == "__main__":
    main()
