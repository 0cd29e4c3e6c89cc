import runpy
import subprocess
import sys
from pathlib import Path

from support.models import oracle
from support.processes import TIMEOUT, needs

DIGITS = Path(__file__).parents[1] / "examples/digits"


def run_example(name):
    return subprocess.check_output([sys.executable, DIGITS / name], text=True, timeout=TIMEOUT)


def digits_read_by_the_oracle():
    samples = runpy.run_path(str(DIGITS / "samples.py"))
    images, labels = samples["load_samples"]()
    correct = (oracle(samples["MODEL"], {"pixels": images})[0].argmax(axis=1) == labels).sum()
    assert correct >= 190
    return f"{correct} of 200 unseen digits read correctly."


def test_the_demo():
    assert digits_read_by_the_oracle() in run_example("demo.py")


@needs("ray")
def test_the_ray_example():
    assert digits_read_by_the_oracle() in run_example("ray_batch.py")
