"""A one-stage detector in the manner of YOLO, with seeded weights, for images of any size."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from other_models import calibrated

_WIDTHS = (16, 32, 64, 128, 256)
_CLASSES = 20
_MOST_BOXES, _LARGEST_OVERLAP, _LOWEST_SCORE = 100, 0.45, 0.25


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Any:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _Suppression(torch.autograd.Function):  # type: ignore[misc]
    """Stands for ONNX's operator during the export. Each row is an image, a class and a box."""

    @staticmethod
    def forward(context: Any, *operands: Any) -> Any:
        return torch.zeros((3, 3), dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, *operands: Any) -> Any:
        return graph.op("NonMaxSuppression", *operands)


class _Detector(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.downs = nn.ModuleList(map(_layer, (3, *_WIDTHS), _WIDTHS, [3] * 5, [2] * 5))
        self.blocks = nn.ModuleList(
            nn.Sequential(_layer(n, n // 2, 1), _layer(n // 2, n)) for n in _WIDTHS
        )
        self.necks = nn.ModuleList(_layer(3 * n, n, 1) for n in _WIDTHS[2:4])
        self.heads = nn.ModuleList(
            nn.Sequential(_layer(n, 64), nn.Conv2d(64, 4 + _CLASSES, 1)) for n in _WIDTHS[2:]
        )

    def forward(self, x: Any) -> Any:
        levels = []
        for down, block in zip(self.downs, self.blocks, strict=True):
            x = down(x)
            levels.append(x := x + block(x))
        levels = levels[2:]
        for i in (1, 0):
            coarse = nn.functional.interpolate(levels[i + 1], scale_factor=2.0)
            levels[i] = self.necks[i](torch.cat([coarse, levels[i]], 1))
        found = [self._decode(head(levels[i]), 8 << i) for i, head in enumerate(self.heads)]
        boxes, scores = (torch.cat(parts, 2) for parts in zip(*found, strict=True))
        boxes = boxes.transpose(1, 2)
        limits = (torch.tensor([n]) for n in (_MOST_BOXES, _LARGEST_OVERLAP, _LOWEST_SCORE))
        image, label, box = _Suppression.apply(boxes, scores, *limits).unbind(1)
        return boxes[image, box], scores[image, label, box], label

    @staticmethod
    def _decode(x: Any, stride: int) -> Any:
        """Each cell predicts its distances to a box's four sides, and a score for each class."""
        cells = torch.meshgrid(*map(torch.arange, x.shape[2:]), indexing="ij")
        centres, reach = torch.stack(cells) + 0.5, 6 * x[:, :4].sigmoid()
        boxes = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1) * stride
        # As in a trained network, few scores pass the threshold.
        return boxes.flatten(2), (4 * x[:, 4:] - 6).sigmoid().flatten(2)


def export(path: Path) -> None:
    torch.manual_seed(0)
    network, outputs = calibrated(_Detector()).eval(), ["boxes", "scores", "labels"]
    varying = {"images": {2: "height", 3: "width"}, **{name: {0: "count"} for name in outputs}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.randn(1, 3, 160, 192),),
            path,
            input_names=["images"],
            output_names=outputs,
            dynamic_axes=varying,
            opset_version=17,
            dynamo=False,
        )
