"""Core AI and the process around it: exit, output, temporary files, signals and forks."""

import os
import textwrap

import pytest

from support.backends import require
from support.models import mlp
from support.processes import TIMEOUT, python, start

EXITS = int(os.environ.get("HOTSHOE_TEST_EXITS", "3"))

PRELUDE = """
import atexit, os, signal, sys, threading
import numpy as np
import hotshoe

x = np.ones((2, 8), "float32")
def load():
    return hotshoe.load(sys.argv[1], "coreai")
"""
ENDINGS = {
    "closed": """
        with load() as module:
            module(x)
    """,
    "left open": """
        module = load()
        module(x)
    """,
    "running in a daemon thread": """
        module, started = load(), threading.Event()
        def serve():
            while True:
                module(x)
                started.set()
        threading.Thread(target=serve, daemon=True).start()
        started.wait()
    """,
    "used by an exit handler": """
        atexit.register(lambda: module(x))
        module = load()
        module(x)
    """,
}


@pytest.fixture
def path(tmp_path):
    require("coreai")
    (tmp_path / "model.onnx").write_bytes(mlp(width=8))
    return tmp_path / "model.onnx"


def script(code):
    return PRELUDE + textwrap.dedent(code)


def outcome(code, path):
    process = start(script(code), path)
    try:
        return *process.communicate(timeout=TIMEOUT), process.returncode
    finally:
        process.kill()


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_exits_cleanly_and_silently_and_leaves_no_files(path, tmp_path, monkeypatch, ending):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    for _ in range(EXITS):
        printed, errors, status = outcome(ENDINGS[ending], path)
        # Beside another thread, the SDK's line for each load is let through.
        noise = errors.replace("ODIE [default]: Loading function 'main'\n", "")
        assert (status, printed, noise if "thread" in ending else errors) == (0, "", "")
    assert not list((tmp_path / "temporary").iterdir())


def test_a_call_returns_only_once_the_sdk_has_let_go_of_python(path):
    code = """
        from hotshoe_coreai import blocking
        import weakref
        loops, real = weakref.WeakSet(), blocking._Loop
        blocking._Loop = lambda: loops.add(loop := real()) or loop
        module, held = load(), 0
        for _ in range(2000):
            module(x)
            held += len(loops)
        print(held)
    """
    assert python(script(code), path) == "0"


def test_the_applications_own_errors_survive_a_load(path):
    code = """
        from coreai.runtime import AIModel
        real = AIModel.load_function
        AIModel.load_function = lambda *arguments: os.write(2, b"during ") and real(*arguments)
        os.write(2, b"before ")
        load()(x)
        os.write(2, b"after")
    """
    assert outcome(code, path) == ("", "before during after", 0)


def test_an_interrupt_reaches_the_caller_and_the_module_goes_on(path):
    code = """
        module = load()
        wanted = module(x)[0]
        from hotshoe_coreai.blocking import _Loop
        real = _Loop.call_soon_threadsafe
        def interrupt_first(*arguments):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            real(*arguments)
        _Loop.call_soon_threadsafe = interrupt_first
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            module(x)
        except KeyboardInterrupt:
            _Loop.call_soon_threadsafe = real
            print((module(x)[0] == wanted).all())
    """
    assert python(script(code), path) == "True"


def test_a_child_forked_after_use_gets_an_error_and_the_parent_goes_on(path):
    code = """
        module = load()
        wanted = module(x)[0]
        if not os.fork():
            for attempt in (lambda: module(x), load):
                try:
                    attempt()
                except hotshoe.BackendUnavailableError as error:
                    print("spawn" in str(error))
            print(list(hotshoe.load(sys.argv[1], ["coreai", "portable"]).explain(x).flops))
            sys.exit()
        print(os.wait()[1], (module(x)[0] == wanted).all())
    """
    assert python(script(code), path).splitlines() == ["True", "True", "['portable']", "0 True"]


def test_a_child_forked_before_use_runs(path):
    code = """
        hotshoe.get_option("coreai", "coreai_compute_unit")
        if not os.fork():
            print(load()(x)[0].shape)
            sys.exit()
        print(os.wait()[1])
    """
    assert python(script(code), path).splitlines() == ["(2, 8)", "0"]
