"""When jit runs the compiler, and what it does without one. Each case is a new process."""

import json
import os

import numpy as np
import pytest

from support.backends import require
from support.models import Builder, assert_close, floats, oracle
from support.processes import python

FIRST_RESULT = """
    import json, sys, numpy as np, hotshoe
    module = hotshoe.load(sys.argv[1], "jit")
    x = np.load(sys.argv[1] + ".npy")
    result, imported = module(x)[0].tolist(), list(sys.modules)
    used = list(module.explain(x).flops)
    print(json.dumps({"result": result, "imported": imported, "used": used}))
"""


def model():
    b = Builder()
    y = b.MatMul(b.input("x", ("length", 16)), b.weight(16, 16))
    return b.model(b.Softmax(b.Mul(y, b.Sigmoid(y))))


@pytest.fixture
def path(tmp_path):
    require("jit")
    (tmp_path / "model").write_bytes(model())
    np.save(tmp_path / "model.npy", floats(5, 16))
    return tmp_path / "model"


def test_a_first_result_needs_no_compiler_and_a_warm_one_imports_one_module(path):
    variables = {**os.environ, "CC": "no-such-compiler"}
    cold, warm = (json.loads(python(FIRST_RESULT, path, env=variables)) for _ in range(2))
    for seen in (cold, warm):
        assert_close([np.float32(seen["result"])], oracle(model(), {"x": floats(5, 16)}))
        assert seen["used"] == ["jit"]
        assert "hotshoe.toolchain" not in seen["imported"]
    assert [name for name in warm["imported"] if "jit" in name] == ["hotshoe_jit"]
