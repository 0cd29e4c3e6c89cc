import runpy
import subprocess
import sys
from pathlib import Path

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
