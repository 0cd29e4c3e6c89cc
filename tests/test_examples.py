import runpy
import subprocess
import sys
import wave
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from support.models import Builder, oracle
from support.processes import TIMEOUT, needs

DIGITS = Path(__file__).parents[1] / "examples/digits"


def run_example(name, *arguments):
    command = [sys.executable, DIGITS.parent / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=TIMEOUT)


def digits_read_by_the_oracle():
    samples = runpy.run_path(str(DIGITS / "samples.py"))
    images, labels = samples["load_samples"]()
    correct = (oracle(samples["MODEL"], {"pixels": images})[0].argmax(axis=1) == labels).sum()
    assert correct >= 190
    return f"{correct} of 200 unseen digits read correctly."


def test_the_demo():
    assert digits_read_by_the_oracle() in run_example("digits/demo.py")


@needs("ray")
def test_the_ray_example():
    assert digits_read_by_the_oracle() in run_example("digits/ray_batch.py")


@needs("PIL")
def test_the_classifier_example(tmp_path):
    """With a model whose classes are the three colours."""
    from PIL import Image

    b = Builder()
    means = b.Flatten(b.GlobalAveragePool(b.input("pixel_values", [1, 3, 224, 224])))
    (tmp_path / "model.onnx").write_bytes(b.model(means))
    (tmp_path / "model.json").write_text('["red", "green", "blue"]')
    Image.new("RGB", (640, 480), (0, 255, 100)).save(tmp_path / "lawn.png")
    printed = run_example("classify/classify.py", tmp_path / "model.onnx", tmp_path / "lawn.png")
    assert printed.endswith("lawn.png: green (91%); blue (8%); red (1%)\n")


@needs("tokenizers")
def test_the_search_example():
    from huggingface_hub import hf_hub_download

    try:
        for file in ("tokenizer.json", "onnx/model.onnx"):
            hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
    except Exception as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    printed = run_example("search/search.py", "How do I get into the house?")
    assert "The spare key" in printed.splitlines()[0]


def test_the_speech_example():
    example = runpy.run_path(str(DIGITS.parent / "speak/speak.py"))
    try:
        path = example["hf_hub_download"](example["REPOSITORY"], example["VOICE"])
        module, config = example["load_voice"]()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    config["inference"].update(noise_scale=0, noise_w=0)
    sound, expected = (
        example["speak"](voice, config, "həlˈəʊ.")  # noqa: RUF001
        for voice in (module, partial(piper_on_the_oracle, path))
    )
    assert len(sound) > 5000
    np.testing.assert_allclose(sound, expected, rtol=0, atol=32)


def piper_on_the_oracle(path, scales, **integers):
    feed = {name: np.int64(values) for name, values in integers.items()}
    return oracle(path, {**feed, "scales": np.float32(scales)})


@needs("tokenizers")
def test_the_transcription_example_hears_a_tone_in_its_band(tmp_path):
    example = runpy.run_path(str(DIGITS.parent / "transcribe/transcribe.py"))
    tone = 8000 * np.sin(2 * np.pi * 1000 * np.arange(22_050) / 22_050)
    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, 2, 22_050, 0, "NONE", ""))
        file.writeframes(tone.astype(np.int16).repeat(2).tobytes())
    sound = example["read_sound"](tmp_path / "tone.wav")
    expected = 8000 / 32768 * np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)
    np.testing.assert_allclose(sound, expected, atol=1e-4)
    features = example["log_mel_spectrogram"](sound, 80)
    assert features.shape == (80, 3000)
    # 1 kHz is 15 mels, and the 80 bands divide 45.2 mels into 81 parts.
    assert features[:, 50].argmax() == 26
