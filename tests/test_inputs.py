"""Inputs as people pass them, and what a call gives back."""

import pickle

import numpy as np
import pytest

import hotshoe
from hotshoe import InputError
from support.models import Builder, assert_close, one_operator
from support.processes import needs, python

X = np.arange(6, dtype=np.float32).reshape(2, 3)
IDS = np.array([2, 0])
EXPECTED = [X[:, IDS] * 2, X * 2]


@pytest.fixture
def module(backend):
    b = Builder()
    doubled = b.Mul(b.input("input.1", ("batch", 3)), 2.0)
    return hotshoe.load(
        b.model(b.Gather(doubled, b.input("self", ("batch",), "int64"), axis=1), doubled), backend
    )


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "transposed": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "list": lambda x: x.tolist(),
    "float64": lambda x: x.astype(np.float64),
    "int32": lambda x: x.astype(np.int32),
    "uint8": lambda x: x.astype(np.uint8),
    "subclass": np.ma.masked_array,
    "memoryview": memoryview,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_same_result(module, form):
    assert_close(module(FORMS[form](X), FORMS[form](IDS)), EXPECTED)


@needs("torch")
def test_torch_tensors(tmp_path):
    (tmp_path / "model").write_bytes(one_operator("Neg"))
    printed = python(
        """
        import sys, torch, hotshoe
        module, x = hotshoe.load(sys.argv[1]), torch.arange(6.0).reshape(2, 3)
        negated_lazily = torch.complex(x, -x).conj().imag
        forms = [x, x.double(), x.t().contiguous().t(), x.clone().requires_grad_(), negated_lazily]
        for form in forms:
            assert module(form)[0].tolist() == (-x).tolist()
        try:
            module(x.to("meta"))
        except hotshoe.InputError as error:
            print(error)
        """,
        tmp_path / "model",
    )
    assert printed.startswith("cannot read Tensor as input 'x'")


def test_by_position_by_name_and_by_mapping(module):
    assert_close(module(X, self=IDS), EXPECTED)
    assert_close(module({"self": IDS, "input.1": X}), EXPECTED)
    assert_close(module({"input.1": X.tolist()}, self=IDS), EXPECTED)


def test_scalars_and_empty_batches(module, backend):
    assert_close(hotshoe.load(one_operator("Neg", ()), backend)(1.5), [np.float32(-1.5)])
    assert [output.shape for output in module(X[:0], [])] == [(0, 0), (0, 3)]


@pytest.mark.parametrize(
    ("given", "named", "message"),
    [
        (
            (X,),
            {},
            r"missing 'self'; the model takes 'input.1': float32\[batch, 3\], 'self': int64",
        ),
        ((X, IDS, X), {}, "3 inputs are given, but the model takes"),
        ((X,), {"other": IDS}, "there is no input 'other'; the model takes"),
        ((X, IDS), {"self": IDS}, "'self' is given twice"),
        (({"input.1": X, "self": IDS},), {"self": IDS}, "'self' is given twice"),
        ((X[0], IDS), {}, r"but got shape \(3,\): the rank is 1, and must be 2"),
        ((X[:, :2], IDS), {}, r"got shape \(2, 2\): axis 1 must be 3"),
        ((X, [0.5, 1]), {}, "the value 0.5, which int64 cannot hold"),
        ((X, [np.nan, 1]), {}, "the value nan"),
        ((X, np.uint64([2**63, 1])), {}, "the value 9223372036854775808"),
        ((X, [2.0**63, 1]), {}, "which int64 cannot hold"),
        ((X.astype(float) * 1e300, IDS), {}, r"the value 1e\+300, which float32 cannot hold"),
        ((X.astype(int) + 2**24, IDS), {}, "the value 16777217"),
        ((X + 1j, IDS), {}, "complex64, not real numbers"),
        ((X.astype(str), IDS), {}, "not real numbers"),
        ((None, IDS), {}, "NoneType"),
        (([[1, 2, 3], [4]], IDS), {}, "cannot read list as input 'input.1'"),
        ((np.ma.masked_less(X, 1), IDS), {}, "masked elements"),
        ((X, [0, 3]), {}, "index 3 is out of range for an axis of size 3.*'gather1'"),
    ],
)
def test_a_wrong_input_says_what_was_expected(module, given, named, message):
    with pytest.raises(InputError, match=message):
        module(*given, **named)
    assert_close(module(X, IDS), EXPECTED)


def test_narrowing_is_checked():
    to_int32, to_bool = (
        hotshoe.load(one_operator("Neg", (1,), "int32")),
        hotshoe.load(one_operator("Not", (2,), "bool")),
    )
    assert (to_int32([7])[0].tolist(), to_bool([0, 1])[0].tolist()) == ([-7], [True, False])
    with pytest.raises(InputError, match="2147483648, which int32 cannot hold"):
        to_int32([2**31])
    with pytest.raises(InputError, match="2, which bool cannot hold"):
        to_bool([0, 2])


def test_outputs_belong_to_the_caller(backend):
    b = Builder()
    x = b.input("x", (2, 3))
    negated = b.Neg(x)
    module = hotshoe.load(b.model(negated, b.Identity(negated), x, b.Identity(X)), backend)
    given = X.copy()
    first = module(given)
    given += 1
    for output in module(given):
        output[...] = 99
    assert_close(first, [-X, -X, X, X])
    assert not np.shares_memory(first[0], first[1])
    assert_close(module(X), [-X, -X, X, X])


def test_outputs_by_position_and_by_name(module):
    outputs = module(X, IDS)
    picked, doubled = outputs
    assert outputs["gather1"] is outputs[0] is picked
    assert outputs[-1] is doubled
    assert list(dict(outputs)) == [spec.name for spec in module.outputs] == ["gather1", "mul0"]
    assert_close(pickle.loads(pickle.dumps(outputs)), EXPECTED)
    with pytest.raises(hotshoe.HotshoeError, match=r"no output 'logits'; there are \['gather1'"):
        outputs["logits"]


def test_a_module_describes_itself_and_closes(module):
    assert module.inputs[0] == ("input.1", np.float32, ("batch", 3))
    assert_close(module.method("forward")(X, IDS), EXPECTED)
    with pytest.raises(hotshoe.ModelError, match="no method 'decode'"):
        module.method("decode")
    with module as entered:
        outputs = entered(X, IDS)
    assert_close(outputs, EXPECTED)
    with pytest.raises(hotshoe.HotshoeError, match="closed"):
        module(X, IDS)


def test_a_shape_too_large_for_memory_is_an_error():
    b = Builder()
    grown = b.Expand(b.input("x", (1,)), b.input("shape", (2,), "int64"))
    module = hotshoe.load(b.model(b.ReduceSum(grown)))
    for side in (2**21, 2**31):
        with pytest.raises(hotshoe.HotshoeError, match="memory"):
            module([1], [side, side])
    assert module([1], [2, 3])[0].tolist() == [[6]]
