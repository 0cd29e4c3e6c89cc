"""Writes down the speech in a WAV file, with Whisper. It needs `tokenizers`.

optimum exports the model:
    optimum-cli export onnx -m openai/whisper-tiny whisper
"""

from __future__ import annotations

import argparse
import json
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

import hotshoe

Floats = npt.NDArray[np.floating[Any]]

_RATE, _WINDOW, _HOP = 16_000, 400, 160
_CLIP = 30 * _RATE


def read_sound(path: Path) -> Floats:
    """Gives one channel at 16 kHz. It resamples by cutting or padding the spectrum."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2 or not file.getnframes():
            raise SystemExit(f"{path} has no 16-bit samples")
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        sound = samples.reshape(-1, file.getnchannels()).mean(1) / 32768
        count = max(len(sound) * _RATE // file.getframerate(), 1)
    return np.fft.irfft(np.fft.rfft(sound), count) * (count / len(sound))


def log_mel_spectrogram(sound: Floats, bands: int) -> Floats:
    """Whisper's features of 30 seconds. Slaney's mel scale is linear up to 1 kHz, or 15 mels."""
    padded = np.pad(np.pad(sound, (0, _CLIP - len(sound))), _WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[:-1:_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(_RATE / 2000) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / _RATE)
    filters = [
        np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0])
        for i in range(bands)
    ]
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.asarray(np.maximum(levels, levels.max() - 8) / 4 + 1, np.float32)


def decode(
    decoder: hotshoe.Module, encoded: Floats, prompt: list[int], config: Any
) -> Iterator[int]:
    """Yields tokens by greedy decoding. The first call takes the branch that has no past."""
    heads = config["decoder_attention_heads"]
    empty = np.zeros((1, heads, 0, config["d_model"] // heads), np.float32)
    past = {spec.name: empty for spec in decoder.inputs if spec.name.startswith("past_key_values")}
    tokens = prompt
    for count in range(config["max_length"] - len(prompt)):
        outputs = decoder(
            input_ids=[tokens], encoder_hidden_states=encoded, use_cache_branch=[count > 0], **past
        )
        # Only the first call computes the keys and values of the sound.
        for name in past:
            if not count or ".decoder." in name:
                past[name] = outputs[name.replace("past_key_values", "present")]
        # Text comes first in the vocabulary, then its end, and then the other special tokens.
        tokens = [int(outputs["logits"][0, -1, : config["eos_token_id"] + 1].argmax())]
        if tokens[0] == config["eos_token_id"]:
            return
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder that optimum wrote")
    parser.add_argument("sound", type=Path, help="a WAV file of 16-bit samples")
    parser.add_argument("--language", default="en")
    parser.add_argument("--backend")
    given = parser.parse_args()
    config = {}
    for name in ("config.json", "generation_config.json"):
        config.update(json.loads((given.model / name).read_text("utf-8")))
    if f"<|{given.language}|>" not in config["lang_to_id"]:
        parser.error(f"Whisper knows no language {given.language!r}")
    prompt = [
        config["decoder_start_token_id"],
        config["lang_to_id"][f"<|{given.language}|>"],
        config["task_to_id"]["transcribe"],
        config["no_timestamps_token_id"],
    ]
    tokenizer = Tokenizer.from_file(str(given.model / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    encoder = hotshoe.load(given.model / "encoder_model.onnx", given.backend)
    decoder = hotshoe.load(given.model / "decoder_model_merged.onnx", given.backend)

    sound, bands = read_sound(given.sound), config["num_mel_bins"]
    for start in range(0, len(sound), _CLIP):
        encoded = encoder(log_mel_spectrogram(sound[start : start + _CLIP], bands)[None])[0]
        print(tokenizer.decode([*decode(decoder, encoded, prompt, config)]).strip())


if __name__ == "__main__":
    main()
