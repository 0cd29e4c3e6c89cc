"""A backend that cannot compile or prepare a plan gives way, and the user is told."""

import pytest

import hotshoe
from support.bundles import bundle
from support.c_api import Model
from support.models import assert_close, floats, one_operator

NEGATE, X = one_operator("Neg"), floats(2, 3)

RAISES = "import hotshoe\n@hookimpl\ndef {}(): raise {}('the toy broke')"
IN_A_PASS = """
from hotshoe.passes import Pass
def fail(graph): raise ValueError("the toy broke")
@hookimpl
def hotshoe_passes(): return [Pass("mine", fail)]
"""
IN_GROUPING = """
whole = hotshoe_backend()
def fail(partition, options): raise ValueError("the toy broke")
@hookimpl
def hotshoe_backend(): return whole._replace(group=fail)
"""
FAULTS = {
    "init": ('-DFAILS_IN="init"', ""),
    "decline": ("-O0", RAISES.format("hotshoe_decline", "ValueError")),
    "lower": ("-O0", RAISES.format("hotshoe_lower", "ValueError")),
    "lower, knowingly": ("-O0", RAISES.format("hotshoe_lower", "hotshoe.UnsupportedError")),
    "a pass": ("-O0", IN_A_PASS),
    "grouping": ("-O0", IN_GROUPING),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_next_backend_takes_over(install_plugin, caplog, fault):
    flag, code = FAULTS[fault]
    toy = install_plugin("-DRANK=900", flag, python=code)
    for choice in ("auto", [toy, "xnnpack"], [toy, "xnnpack"]):
        caplog.clear()
        module = hotshoe.load(NEGATE, choice)
        assert_close(module(X), [-X])
        report = module.explain()
        assert "the toy broke" in dict(report.skipped)[toy]
        assert not {toy, "portable"} & report.flops.keys()
        (warning,) = caplog.messages
        assert f"backend {toy!r}" in warning
    with pytest.raises(hotshoe.HotshoeError, match="the toy broke") as raised:
        hotshoe.load(NEGATE, toy)
    assert raised.value.backend == toy
    with pytest.raises(hotshoe.UnsupportedError, match=r"strict=True.*the toy broke"):
        hotshoe.load(NEGATE, [toy], strict=True)


@pytest.mark.parametrize("why", ["probe", "init", "declines"])
def test_one_warning_says_that_no_named_backend_takes_part(install_plugin, caplog, why):
    toy = install_plugin(f'-DFAILS_IN="{why}"')
    model = one_operator("Abs" if why == "declines" else "Neg", shape=("rows", 3))
    module = hotshoe.load(model, [toy, "absent"])
    for rows in (1, 2):
        module(X[:rows])
    (warning,) = caplog.messages
    assert warning.startswith("the model runs on portable, as none of the backends")
    assert "absent is not installed" in warning
    assert ("it only negates" if why == "declines" else f"broke in {why}") in warning


def test_no_warning_comes_when_a_named_backend_takes_part(caplog):
    for choice in (["absent", "xnnpack"], ["absent", "portable"], "auto"):
        hotshoe.load(NEGATE, choice)(X)
    assert not caplog.messages


def test_the_c_api_warns_too(tmp_path, caplog):
    model = Model(bundle(tmp_path / "model.hsb", NEGATE), "vulkan,")
    for _ in range(2):
        assert_close(model(X), [-X])
    (warning,) = caplog.messages
    assert "none of the named backends takes any part" in warning
