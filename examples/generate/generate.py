"""Continues a text with the decoder that export_decoder.py wrote. It needs `tokenizers`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

import hotshoe


def generate(module: hotshoe.Module, prompt: Sequence[int]) -> Iterator[int]:
    """Yields tokens by greedy decoding, until the text ends or the KV cache is full."""
    length = int(module.method("get_max_context_len")()[0])
    endings = [int(token) for token in module.method("get_eos_ids")()]
    module.reset()
    tokens, start = list(prompt), 0
    while start + len(tokens) <= length:
        scores = module(np.array([tokens]), np.arange(start, start + len(tokens)))[0]
        start, tokens = start + len(tokens), [int(scores.argmax())]
        if tokens[0] in endings:
            return
        yield tokens[0]


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--backend")
    parser.add_argument("--tokens", type=int, default=60)
    given = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(given.path.with_suffix(".json")))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    module = hotshoe.load(given.path, given.backend)
    tokens, shown = tokenizer.encode(given.prompt).ids, 0
    for token in islice(generate(module, tokens), given.tokens):
        tokens.append(token)
        # A token may end in the middle of a character.
        text = tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print()


if __name__ == "__main__":
    main()
