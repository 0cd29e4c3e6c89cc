"""jit's fused blobs in bundles. tests/test_embedding.py runs them from C, and fuzzes them."""

import pytest

import hotshoe
from hotshoe.toolchain import supported_isas
from support.bundles import assert_results
from support.jit_graphs import SMALL_CASES, fused_bundle


@pytest.mark.parametrize("case", SMALL_CASES)
def test_one_bundle_runs_on_every_instruction_set(case, tmp_path):
    inputs, expected = fused_bundle(tmp_path / "case.hsb", case)
    for isa in supported_isas():
        options = {"jit": {"isa": isa}}
        module = hotshoe.load(tmp_path / "case.hsb", "jit", options=options, strict=True)
        assert_results(module(*inputs), expected)
