"""Networks and shapes beyond the benchmark models, with seeded weights, to show general speed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from models import MODELS, Feed, Model, images, tokens


def _pixels(height: int, width: int) -> Callable[[], Feed]:
    shape = (1, 3, height, width)
    return lambda: {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def _ids(length: int) -> Callable[[], Feed]:
    return lambda: {"input_ids": tokens(1, length)["input_ids"]}


def calibrated(network: Any) -> Any:
    """With untouched batch-norm statistics the activations vanish, and any result looks right."""
    import torch

    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.reset_parameters()
        layer.momentum = 1.0
    if norms:
        with torch.no_grad():
            network.train()(torch.randn(4, 3, 160, 160))
    return network


def _configured(kind: str, **settings: Any) -> Callable[[], Any]:
    def build() -> Any:
        import torch
        import transformers

        torch.manual_seed(0)
        network = getattr(transformers, kind)
        return calibrated(network(network.config_class(**settings)))

    return build


def _efficientnet() -> Any:
    import torch

    scale = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    kind = "EfficientNetForImageClassification"
    network = _configured(kind, initializer_range=0.1, num_labels=1000, **scale)()
    # Its own has a window larger than the image, which OpenVINO refuses.
    network.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    return network


def _large_kernels() -> Any:
    """Dense 9x9, 5x5, 1x7 and 7x1 windows, a dilated one, and depthwise 13x13 and 31x31."""
    import torch
    from torch import nn

    def layer(inputs: int, outputs: int, *window: int, **settings: int) -> Any:
        pads = tuple(size // 2 * settings.get("dilation", 1) for size in window)
        convolution = nn.Conv2d(inputs, outputs, window, padding=pads, **settings)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    class Network(nn.Sequential):  # type: ignore[misc]
        def forward(self, pixel_values: Any) -> Any:
            return (super().forward(pixel_values).mean((2, 3)),)

    torch.manual_seed(0)
    layers = [layer(3, 40, 9, 9, stride=2), layer(40, 72, 5, 5, stride=2)]
    layers += [layer(72, 72, 1, 7), layer(72, 72, 7, 1), layer(72, 72, 3, 3, dilation=4)]
    for size in (13, 31):
        layers += [layer(72, 144, 1, 1), layer(144, 144, size, size, groups=144)]
        layers.append(layer(144, 72, 1, 1))
    return calibrated(Network(*layers))


def _resized(name: str, suffix: str, feed: Callable[[], Feed]) -> Model:
    return replace(MODELS[name], name=f"{name}-{suffix}", feed=feed)


_RESNET_18 = _configured(
    "ResNetForImageClassification",
    layer_type="basic",
    depths=[2] * 4,
    hidden_sizes=[64, 128, 256, 512],
    num_labels=1000,
)
_CONVNEXT_T = _configured(
    "ConvNextForImageClassification", layer_scale_init_value=0.5, num_labels=1000
)
_REGNET_Y = _configured(
    "RegNetForImageClassification",
    depths=[1, 3, 8, 2],
    hidden_sizes=[64, 128, 320, 768],
    groups_width=16,
    num_labels=1000,
)
_LLAMA: dict[str, Any] = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "use_cache": False,
}

OTHER_MODELS = {
    model.name: model
    for model in (
        _resized("mobilenet-v2", "batch-8", partial(images, 8)),
        _resized("resnet-50", "batch-8", partial(images, 8)),
        _resized("minilm", "batch-8", partial(tokens, 8)),
        _resized("vit-b16", "batch-8", partial(images, 8)),
        _resized("minilm", "3x37", partial(tokens, 3, 37)),
        _resized("minilm", "512", partial(tokens, 1, 512)),
        Model("resnet-18-193x257", _RESNET_18, _pixels(193, 257)),
        Model("efficientnet-b0-241x199", _efficientnet, _pixels(241, 199)),
        Model("convnext-t-236x300", _CONVNEXT_T, _pixels(236, 300)),
        Model("regnet-y-211x211", _REGNET_Y, _pixels(211, 211)),
        Model("large-kernels-177x203", _large_kernels, _pixels(177, 203)),
        Model("llama-2048", _configured("LlamaModel", num_hidden_layers=2, **_LLAMA), _ids(2048)),
        Model("llama-1", _configured("LlamaForCausalLM", num_hidden_layers=8, **_LLAMA), _ids(1)),
    )
}
