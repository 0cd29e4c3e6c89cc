"""The published quantized MiniLM beside its float file, on each backend and on ONNX Runtime."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from measuring import print_table, take_turns
from models import MODELS, Feed
from runtimes import BACKENDS, ORACLE, RUNTIMES, hotshoe_runner

_LOWEST_COSINE = 0.98
_TURN_SECONDS = 0.15
_SENTENCES = [
    "Hi",
    "The cat sat on the mat.",
    "The night train to the coast leaves at a quarter past ten, and it is hardly ever on time.",
]

_FLOAT = MODELS["minilm"]
_QUANTIZED = replace(
    _FLOAT,
    name="minilm-quantized",
    published=("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
)


def _cosine(a: Any, b: Any) -> float:
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)))


def _sentences() -> Feed:
    """Real text has outliers among its activations, and padding, which random tokens lack."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    rows = Tokenizer.from_file(path).encode_batch(_SENTENCES)
    ids, mask = np.array([r.ids for r in rows]), np.array([r.attention_mask for r in rows])
    length = mask.sum(1).max()
    ids, mask = ids[:, :length], mask[:, :length]
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def run(threads: int, rounds: int) -> None:
    feeds, rows = (_FLOAT.feed(), _sentences()), []
    expected = list(map(RUNTIMES[ORACLE](_QUANTIZED, threads), feeds))
    for name in (ORACLE, "auto", *BACKENDS):
        start = RUNTIMES.get(name, partial(hotshoe_runner, name))
        runners = {m.name: start(m, threads) for m in (_FLOAT, _QUANTIZED)}
        cosines = list(map(_cosine, map(runners[_QUANTIZED.name], feeds), expected))
        if not np.min(cosines) >= _LOWEST_COSINE:
            raise SystemExit(f"{name} is wrong: its cosines with {ORACLE} are {cosines}")
        calls = {key: partial(runner, feeds[0]) for key, runner in runners.items()}
        floats, integers = take_turns(calls, rounds, _TURN_SECONDS).values()
        times = f"{floats * 1e3:.2f}", f"{integers * 1e3:.2f}", f"{floats / integers:.2f}"
        rows.append([name, *times, *(f"{cosine:.4f}" for cosine in cosines)])
    headings = ["Runtime", "fp32", "Quantized", "Speed-up", "Cosine, random", "Cosine, text"]
    print_table(f"Quantized MiniLM: milliseconds on {threads} threads", headings, rows)
