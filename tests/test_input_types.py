"""Inputs in types that NumPy lacks, and lists that NumPy would round."""

import ml_dtypes
import numpy as np
import pytest

from hotshoe import InputError
from hotshoe.runtime.inputs import conform
from hotshoe.signature import TensorSpec
from support.models import one_operator
from support.processes import needs, python

BIG = 2**53 + 1


def taken(value, dtype="float32"):
    result = conform(TensorSpec("x", np.dtype(dtype), None), value)
    assert result.dtype == dtype
    return result.tolist()


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn"]
)
def test_small_floats_of_ml_dtypes(name):
    x = np.array([1.5, -3], getattr(ml_dtypes, name))
    assert taken(x) == taken(x, "float16") == taken(list(x)) == [1.5, -3]
    assert taken([x, x[::-1]]) == [[1.5, -3], [-3, 1.5]]
    assert taken([0.1, x[0]], "float64") == [0.1, 1.5]
    assert taken(x[1], "int64") == -3
    with pytest.raises(InputError, match=r"1\.5, which int64 cannot hold"):
        taken(x, "int64")


def test_small_integers_of_ml_dtypes():
    assert taken(np.array([7, -8], ml_dtypes.int4), "int64") == [7, -8]
    assert taken(np.array([15], ml_dtypes.uint4), "uint8") == [15]


def test_bfloat16_beyond_float16():
    with pytest.raises(InputError, match="float16 cannot hold"):
        taken(np.array([1e30], ml_dtypes.bfloat16), "float16")


@needs("torch")
def test_small_floats_of_torch(tmp_path):
    (tmp_path / "model").write_bytes(one_operator("Neg"))
    printed = python(
        """
        import sys, torch, hotshoe
        module, x = hotshoe.load(sys.argv[1]), torch.arange(6.0).reshape(3, 2).t() / 2
        for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float16):
            small = x.clone().requires_grad_().to(dtype)
            for form in (small, list(small), [[0, *small[0, 1:]], small[1]]):
                assert module(form)[0].tolist() == (-x).tolist()
        for form in (x.to_sparse(), (x * 1j).conj(), [x[0].to("meta")] * 2):
            try:
                module(form)
            except hotshoe.InputError as error:
                print(error)
        """,
        tmp_path / "model",
    )
    assert printed.count("input 'x'") == 3


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class LikeJax(OnlyDlpack):
    def __init__(self, array):
        super().__init__(array)
        self.__array__ = array.__array__


def test_other_libraries_tensors():
    assert taken([OnlyDlpack(np.arange(2))] * 2) == [[0, 1], [0, 1]]
    assert taken(LikeJax(np.array([1.5], ml_dtypes.bfloat16))) == [1.5]


def test_masked_array_in_a_list():
    with pytest.raises(InputError, match="masked"):
        taken([np.ma.array([1, 2], mask=[0, 1])])


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        ([BIG, 1.0], "int64", [BIG, 1]),
        (([-BIG], [2.0]), "int64", [[-BIG], [2]]),
        ([2**63 - 1, 1.0], "int64", [2**63 - 1, 1]),
        ([2**64 - 1, 1.0], "uint64", [2**64 - 1, 1]),
        ([np.uint64(BIG), np.int64(-1)], "int64", [BIG, -1]),
        ([1.0, np.int64(BIG)], "int64", [1, BIG]),
        ([np.array([BIG]), np.ones(1)], "int64", [[BIG], [1]]),
        ([2**60, 0.5, np.inf], "float64", [2**60, 0.5, np.inf]),
    ],
)
def test_list_keeps_every_digit(value, dtype, expected):
    assert taken(value, dtype) == expected


@pytest.mark.parametrize(
    ("value", "dtype", "named"),
    [
        ([BIG, 1.5], "int64", "1.5"),
        ([BIG, np.nan], "int64", "nan"),
        ([2**63, -1], "int64", 2**63),
        ([2**63, -1], "uint64", -1),
        ([BIG, 0.5], "float64", BIG),
    ],
)
def test_list_that_would_lose_a_digit(value, dtype, named):
    with pytest.raises(InputError, match=f"value {named}, which {dtype} cannot hold"):
        taken(value, dtype)


@pytest.mark.parametrize(
    ("value", "dtype"), [(np.array([2**63 - 1]), "float64"), (np.array([2.0**63]), "int64")]
)
def test_value_at_the_end_of_int64(value, dtype):
    with pytest.raises(InputError, match="cannot hold"):
        taken(value, dtype)
