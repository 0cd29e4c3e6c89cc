"""What only a process of its own shows: signals, pipes and encodings."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from support.models import Builder, one_operator
from support.processes import TIMEOUT, python, start

MAIN = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
from hotshoe.cli import main
main()
"""
STALLS = """
import time
@hookimpl
def hotshoe_lower():
    try:
        with open("pid", "w") as file:
            file.write(str(os.getpid()))
        os.rename("pid", "stalled")
        {}
    finally:
        os.mkdir("tidied")
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("neg.onnx").write_bytes(one_operator("Neg", (1,)))


def interrupt(*arguments, before=""):
    """Once the file "stalled" is there. Each stall outlasts the test's timeout."""
    process, deadline = start(before + MAIN, *arguments), time.monotonic() + TIMEOUT
    try:
        while not Path("stalled").exists():
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == -signal.SIGINT, errors
    assert "Traceback" not in errors


def test_ctrl_c_lets_python_tidy_up(install_plugin):
    interrupt("run", "neg.onnx", "-b", install_plugin(python=STALLS.format("time.sleep(999)")))
    assert Path("tidied").exists()


def test_ctrl_c_ends_a_call_that_holds_the_gil(install_plugin):
    interrupt("run", "neg.onnx", "-b", install_plugin(python=STALLS.format("sum(range(1 << 60))")))


def test_ctrl_c_ends_a_long_run():
    b = Builder()
    x = y = b.input("x", (2048, 2048))
    for _ in range(2000):
        y = b.MatMul(y, x)
    Path("slow.onnx").write_bytes(b.model(y))
    announce = (
        "import os, hotshoe.runtime.method as m; run = m._run\n"
        "m._run = lambda *given: os.makedirs('stalled', exist_ok=True) or run(*given)"
    )
    interrupt("run", "slow.onnx", "-b", "portable", "--threads", "1", before=announce)


def test_ctrl_c_ends_the_children_of_bench(install_plugin):
    interrupt("bench", "neg.onnx", "-b", install_plugin(python=STALLS.format("time.sleep(999)")))
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("stalled").read_text()), 0)


def test_a_reader_that_has_gone_is_not_an_error_to_print():
    process = start(MAIN, "run", "neg.onnx", "[1]")
    process.stdout.close()
    with process:
        assert process.stderr.read() == ""


def test_a_terminal_that_lacks_a_names_letters():
    b = Builder()
    model = b.proto(b.Neg(b.input("x", (1,))))
    model.graph.node[0].name = "größe"
    Path("odd.onnx").write_bytes(model.SerializeToString())
    printed = python(MAIN, "explain", "odd.onnx", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert r"gr\xf6\xdfe" in printed
