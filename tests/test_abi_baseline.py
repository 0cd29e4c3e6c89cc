"""The headers and libraries against each frozen ABI: only additions may differ."""

import importlib.metadata
import platform
import re
import shutil

import pytest

import hotshoe
from hotshoe import native
from hotshoe.diagnostics.libraries import read_library
from support.abi_baselines import BASELINES, INCLUDE, compiler_for, recorded
from support.abi_facts import COMPILERS, breaks, facts_of


@pytest.fixture(params=COMPILERS)
def target(request):
    compiler_for(request.param)
    return request.param


def test_the_first_baseline_is_there():
    assert recorded("1.0", "x86_64")["size HsBackend"] == 104
    assert recorded("1.0", "arm")["size HsBackend"] == 64


@pytest.mark.parametrize("version", BASELINES)
def test_the_headers_only_add_to_a_baseline(version, target):
    assert breaks(recorded(version, target), facts_of(INCLUDE, target)) == []


@pytest.mark.parametrize("version", BASELINES)
def test_a_baselines_headers_give_its_record(version, target):
    assert facts_of(BASELINES[version] / "include", target) == recorded(version, target)


@pytest.mark.parametrize("version", BASELINES)
def test_libhotshoe_exports_what_is_frozen_and_only_its_own_names(version):
    exported = read_library(native.LIBRARY).exports
    assert set(recorded(version, "symbols")["libhotshoe"]) <= set(exported)
    assert [name for name in exported if not re.match("hs_|hotshoe_", name)] == []


@pytest.mark.parametrize("version", BASELINES)
def test_our_plugins_export_what_is_frozen(version):
    libraries = [
        file.locate()
        for info in hotshoe.backends()
        if info.name != "portable"
        for file in importlib.metadata.files(f"hotshoe-{info.name}")
        if file.name == f"libhotshoe_{info.name}.so"
    ]
    assert libraries
    for library in libraries:
        assert read_library(library).exports == recorded(version, "symbols")["plugin"]


END_OF_TABLE = "} HsBackend;"
# The text to replace, what replaces it, and the complaint, if any.
CHANGES = {
    "a field at the end": (END_OF_TABLE, "void *more; } HsBackend;", None),
    "a code": ("#define HS_OK 0", "#define HS_OK 0\n#define HS_BUSY 99", None),
    "a later minor": ("#define HS_ABI_MINOR 0", "#define HS_ABI_MINOR 1", None),
    "a function": (END_OF_TABLE, END_OF_TABLE + "void hotshoe_more(HsBackend *);", None),
    "a parameter's name": ("(*allocate)(uint64_t size)", "(*allocate)(uint64_t bytes)", None),
    "a field in the middle": ("void *context;", "void *more, *context;", "offset HsBackend.init"),
    "a field's name": ('int32_t rank; /* "auto', "int32_t score; /* ", "HsDevice.rank is gone"),
    "a field's type": ("int64_t minimum;", "double minimum;", "HsOptionSpec.minimum was int64_t"),
    "a parameter": ("(*allocate)(uint64_t", "(*allocate)(uint32_t", "type HsHost.allocate"),
    "a callback": ("int64_t index, int32_t worker", "int64_t index", "typedef HsTask"),
    "a constant": ("#define HS_PADDING 64", "#define HS_PADDING 32", "HS_PADDING was 64"),
    "a lost flag": ("#define HS_DEVICE_EMULATED 1", "", "HS_DEVICE_EMULATED is gone"),
    "another major": ("#define HS_ABI_MAJOR 1", "#define HS_ABI_MAJOR 2", "HS_ABI_MAJOR was 1"),
    "a longer tensor": ("} HsTensor;", "uint64_t more; } HsTensor;", "size HsTensor"),
    "a longer set": ("} HsOptions;", "uint64_t more; } HsOptions;", "size HsOptions"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_comparison_tells_an_addition_from_a_break(change, tmp_path):
    old, new, complaint = CHANGES[change]
    compiler_for(target := platform.machine())
    header = (
        shutil.copytree(BASELINES["1.0"] / "include", tmp_path / "include") / "hotshoe/backend.h"
    )
    assert header.read_text().count(old) == 1
    header.write_text(header.read_text().replace(old, new))
    found = breaks(recorded("1.0", target), facts_of(tmp_path / "include", target))
    assert any(complaint in each for each in found) if complaint else found == []


def test_a_field_in_a_structs_padding_is_a_break():
    frozen = {"size HsA": 16, "offset HsA.struct_size": 0, "offset HsA.last": 8}
    assert breaks(frozen, {**frozen, "offset HsA.more": 12})
    assert not breaks(frozen, {**frozen, "offset HsA.more": 16, "size HsA": 24})
