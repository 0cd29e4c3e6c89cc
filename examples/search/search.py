"""Finds the lines of a text that are nearest in meaning to a question.

It needs `tokenizers` and the extra `hub`, and downloads all-MiniLM-L6-v2 (90 MB) on first use.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import hotshoe

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_BATCH, _SHOWN = 32, 3


def embed(module: hotshoe.Module, tokenizer: Any, texts: Sequence[str]) -> npt.NDArray[np.float32]:
    """Embeds each text as the mean of its tokens' vectors, scaled to length 1."""
    encoded = tokenizer.encode_batch(texts)
    ids = np.array([each.ids for each in encoded])
    mask = np.array([each.attention_mask for each in encoded])
    tokens = module(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))[0]
    sums = (tokens * mask[..., None]).sum(1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("text", type=Path, nargs="?", default=Path(__file__).with_name("notes.txt"))
    parser.add_argument("--backend")
    given = parser.parse_args()
    # Its file says to cut or pad each text to 128 tokens.
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    module = hotshoe.load(f"hf://{REPOSITORY}/onnx/model.onnx", given.backend)

    texts = [given.question, *filter(str.strip, given.text.read_text("utf-8").splitlines())]
    batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
    vectors = np.concatenate([embed(module, tokenizer, batch) for batch in batches])
    scores = vectors[1:] @ vectors[0]
    for index in np.argsort(-scores)[:_SHOWN]:
        print(f"{scores[index]:.2f}  {texts[1 + index]}")


if __name__ == "__main__":
    main()
