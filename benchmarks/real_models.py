"""Pretrained models of many families, from both of PyTorch's ONNX exporters, against ONNX Runtime.

Each is exported with dynamic sizes, and run at the traced size and at another.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from measuring import TOLERANCE, print_table
from models import FOLDER, Feed

EXPORTERS = ("torchscript", "dynamo")
_DEPTHS = ("num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers")


def _floats(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def _ids(batch: int, length: int) -> Any:
    return np.random.default_rng(length).integers(1000, 20000, (batch, length))


def _text(other: int) -> Feed:
    batch, length = (2, 3)[other], (12, 29)[other]
    mask = np.arange(length) < length - 3 * np.arange(batch)[:, None]
    return {"input_ids": _ids(batch, length), "attention_mask": mask.astype(np.int64)}


def _translation(other: int) -> Feed:
    return {**_text(other), "decoder_input_ids": _ids(2 + other, 5 + 2 * other)}


def _images(other: int) -> Feed:
    return {"pixel_values": _floats(2 + other, 3, 224, 224)}


def _transcription(other: int) -> Feed:
    ids = _ids(1, 4 + 3 * other)
    return {
        "input_features": _floats(1, 80, 3000),
        "decoder_input_ids": ids,
        "decoder_attention_mask": np.ones_like(ids),
    }


def _sound(other: int) -> Feed:
    return {"input_values": _floats(1, 8000 + 3333 * other)}


class Real(NamedTuple):
    repository: str
    head: str
    feed: Callable[[int], Feed]
    """The inputs to trace with for 0, and some of other sizes for 1."""


REAL_MODELS = {
    "distilbert": Real(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "ForSequenceClassification",
        _text,
    ),
    "distilgpt2": Real("distilbert/distilgpt2", "ForCausalLM", _text),
    "t5": Real("google-t5/t5-small", "ForSeq2SeqLM", _translation),
    "dinov2": Real("facebook/dinov2-small", "", _images),
    "whisper": Real("openai/whisper-tiny", "", _transcription),
    "wav2vec2": Real("facebook/wav2vec2-base-960h", "ForCTC", _sound),
    "smollm2": Real("HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM", _text),
    "mpnet": Real("sentence-transformers/all-mpnet-base-v2", "", _text),
    "swin": Real("microsoft/swin-tiny-patch4-window7-224", "ForImageClassification", _images),
}


def _network(model: Real, layers: int | None) -> Any:
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(model.repository)
    config.use_cache = False
    for depth in _DEPTHS if layers else ():
        if hasattr(config, depth):
            setattr(config, depth, layers)
    kind = getattr(transformers, f"AutoModel{model.head}")
    inner = kind.from_pretrained(model.repository, config=config, dtype=torch.float32)
    names = list(model.feed(0))

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.inner = inner

        def forward(self, *inputs: Any) -> Any:
            return self.inner(**dict(zip(names, inputs, strict=True)))[0]

    return FirstOutput().eval()


def exported(name: str, exporter: str, layers: int | None) -> Path:
    path = FOLDER / "real" / f"{name}-{layers or 'all'}-{exporter}.onnx"
    if path.exists():
        return path
    import torch

    model = REAL_MODELS[name]
    feed, other = model.feed(0), model.feed(1)
    varying = {
        key: [axis for axis, size in enumerate(x.shape) if size != other[key].shape[axis]]
        for key, x in feed.items()
    }
    settings: dict[str, Any]
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in varying.values())
        settings = {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    else:
        settings = {"dynamo": False, "dynamic_axes": varying, "opset_version": 17}
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".partial")
    inputs = tuple(map(torch.from_numpy, feed.values()))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        network = _network(model, layers)
        torch.onnx.export(network, inputs, unfinished, input_names=list(feed), **settings)
    return unfinished.rename(path)


def errors(path: Path, model: Real, backends: list[str]) -> list[float]:
    """Each backend's largest difference from ONNX Runtime, as a share of the largest output."""
    import onnxruntime

    import hotshoe

    session = onnxruntime.InferenceSession(path)
    cases = [(feed, session.run(None, feed)[0]) for feed in map(model.feed, (0, 1))]
    found = []
    for backend in backends:
        with hotshoe.load(path, backend) as module:
            each = [np.abs(module(x)[0] - y).max() / np.abs(y).max() for x, y in cases]
        found.append(float(np.max(each)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--models", nargs="+", choices=REAL_MODELS, default=list(REAL_MODELS))
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    parser.add_argument("--backends", nargs="+", default=["xnnpack", "portable", "jit"])
    parser.add_argument("--layers", type=int, help="keep only so many layers, to save time")
    given = parser.parse_args()
    results = {
        (name, exporter): errors(
            exported(name, exporter, given.layers), REAL_MODELS[name], given.backends
        )
        for name in given.models
        for exporter in given.exporters
    }
    rows = [[*key, *(f"{error:.0e}" for error in found)] for key, found in results.items()]
    print_table("Error against ONNX Runtime", ["Model", "Exporter", *given.backends], rows)
    if not np.max(list(results.values())) <= TOLERANCE:
        raise SystemExit(f"an error is above {TOLERANCE}")


if __name__ == "__main__":
    main()
