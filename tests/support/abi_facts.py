"""What a compiler makes of the public headers, as a flat table, and the changes that break it."""

import io
import re
import subprocess
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

# Debian's compiler for a target has this name whether it is the native one or a cross compiler.
COMPILERS = {
    "x86_64": "x86_64-linux-gnu-gcc",
    "aarch64": "aarch64-linux-gnu-gcc",
    "arm": "arm-linux-gnueabihf-gcc",
}
# They start with a size, but the header promises that they never grow.
_FIXED = ("HsOption", "HsOptions")
_OURS = re.compile(r"hs|hotshoe", re.IGNORECASE)
_PROTOTYPE = re.compile(r"^/\* (\S+):\d+:\w+ \*/ (extern|static) .*?(\w+) \((?!\*)", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)(\(.*?\))? (.+)$", re.MULTILINE)
_AGGREGATES = {"DW_TAG_structure_type": "struct", "DW_TAG_union_type": "union"}


def _value(entry, attribute, default=None):
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return default if found is None else found.value


def _name(entry):
    return _value(entry, "name", b"").decode()


def _type(entry):
    """The type of an entry, read from left to right: `const * char` is a constant pointer."""
    if "DW_AT_type" not in entry.attributes:
        return "void"
    kind = entry.get_DIE_from_attribute("DW_AT_type")
    match kind.tag.removeprefix("DW_TAG_"):
        case "pointer_type":
            return f"* {_type(kind)}"
        case "const_type":
            return f"const {_type(kind)}"
        case "array_type":
            sizes = [_value(each, "upper_bound", -1) + 1 for each in kind.iter_children()]
            return f"{sizes} {_type(kind)}"
        case "subroutine_type":
            return f"({', '.join(map(_type, kind.iter_children()))}) -> {_type(kind)}"
    return f"{_AGGREGATES.get(kind.tag, '')} {_name(kind)}".strip()


def _described(entries):
    for entry in entries:
        name = _name(entry)
        if entry.tag == "DW_TAG_variable":
            yield name.replace("_", " ", 1), _type(entry).removeprefix("* ")
        elif entry.tag == "DW_TAG_enumeration_type":
            values = {_name(each): _value(each, "const_value") for each in entry.iter_children()}
            yield from ((f"enum {k}", value) for k, value in values.items() if _OURS.match(k))
        elif not _OURS.match(name):
            continue
        elif entry.tag == "DW_TAG_typedef":
            yield f"typedef {name}", _type(entry)
        elif entry.tag in _AGGREGATES and _value(entry, "byte_size"):
            yield f"size {name}", _value(entry, "byte_size")
            for field in entry.iter_children():
                yield f"offset {name}.{_name(field)}", _value(field, "data_member_location", 0)
                yield f"type {name}.{_name(field)}", _type(field)


def facts_of(include, target):
    """Such as {"size HsError": 2048}. An "extern" is a function that libhotshoe exports."""
    headers = sorted((include / "hotshoe").glob("*.h"))
    source = "".join(f'#include "hotshoe/{header.name}"\n' for header in headers)

    def compiled(text, *flags):
        command = [COMPILERS[target], "-std=c11", "-I", include, "-xc", "-", *flags]
        return subprocess.check_output(command, input=text, text=True)

    with tempfile.TemporaryDirectory() as folder:
        listing, program = Path(folder, "prototypes"), Path(folder, "program")
        compiled(source, "-fsyntax-only", "-aux-info", listing)
        functions = {
            f"__typeof__({name}) *{linkage}_{name};\n"
            for file, linkage, name in _PROTOTYPE.findall(listing.read_text())
            if Path(file).is_relative_to(include)
        }
        # Linked, so that the debugging information needs no relocation.
        flags = ["-g", "-fno-eliminate-unused-debug-types", "-shared", "-nostdlib", "-o", program]
        compiled(source + "".join(functions), *flags)
        (unit,) = ELFFile(io.BytesIO(program.read_bytes())).get_dwarf_info().iter_CUs()
    facts = dict(_described(unit.get_top_DIE().iter_children()))
    for name, parameters, body in _MACRO.findall(compiled(source, "-E", "-dM")):
        if _OURS.match(name):
            is_number = not parameters and re.fullmatch(r"\(?-?\d\w*\)?", body)
            facts[f"macro {name}"] = int(body.strip("()uUlL"), 0) if is_number else "defined"
    return dict(sorted(facts.items(), key=lambda item: item[0].split()[::-1]))


def _may_rise(key, frozen):
    kind, name = key.split()
    can_grow = frozen.get(f"offset {name}.struct_size") == 0 and name not in _FIXED
    return key == "macro HS_ABI_MINOR" or (kind == "size" and can_grow)


def breaks(frozen, present):
    """Each way in which `present` is more than `frozen` with additions."""
    found = []
    for key, old in frozen.items():
        new = present.get(key)
        if new is None:
            found.append(f"{key} is gone")
        elif new != old and not (_may_rise(key, frozen) and new > old):
            found.append(f"{key} was {old}, and is {new}")
    for key in present.keys() - frozen.keys():
        kind, name = key.split()
        if kind == "offset" and present[key] < frozen.get(f"size {name.partition('.')[0]}", 0):
            found.append(f"{name} is new, but lies within the struct's old size")
    return sorted(found)
