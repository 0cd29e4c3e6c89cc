"""The ways in which ExecuTorch's tools quantize a network. Each gives the network to export."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any


def _observed(network: Any, inputs: tuple[Any, ...], *, is_dynamic: bool) -> Any:
    import torch
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
    quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    prepared = prepare_pt2e(torch.export.export(network, inputs).module(), quantizer)
    prepared(*inputs)
    return convert_pt2e(prepared)


def _grouped(network: Any, _: tuple[Any, ...]) -> Any:
    import torch
    from torchao import quantization

    config = quantization.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int4, weight_granularity=quantization.PerGroup(32)
    )
    quantization.quantize_(network, config)
    return network


QUANTIZERS: dict[str, Callable[[Any, tuple[Any, ...]], Any]] = {
    "static-int8": partial(_observed, is_dynamic=False),
    "dynamic-int8": partial(_observed, is_dynamic=True),
    "grouped-int4": _grouped,
}
