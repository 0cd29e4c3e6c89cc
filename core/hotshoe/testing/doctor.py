"""Loads and probes each installed plugin in a child process."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import importlib_metadata
from packaging.requirements import InvalidRequirement, Requirement

from hotshoe.errors import HotshoeError
from hotshoe.plugins.discovery import PORTABLE, BackendInfo, Claim, claims
from hotshoe.plugins.plugin import Plugin, load_plugin
from hotshoe.plugins.versions import dotted
from hotshoe.runtime.cpus import usable_cpus
from hotshoe.testing.children import ChildLostError, Send, in_child
from hotshoe.testing.libraries import read_library

# A machine may well lack a device, so "unavailable" is no fault.
_SOUND_STATES = ("usable", "emulated", "unavailable")
_C_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread))\.so")
_ABI_IN_A_REFUSAL = re.compile(r"the plugin has ABI (\d+\.\d+)")


class Dependency(NamedTuple):
    name: str
    """A requirement, or a shared library."""
    is_met: bool
    version: str = ""


class Diagnosis(NamedTuple):
    name: str
    version: str
    distribution: str
    state: str
    """One of `_SOUND_STATES`, or "broken", "crashed", "hung" or "name taken"."""
    abi: str = ""
    hooks: str = ""
    device: str = ""
    dependencies: Sequence[Dependency] = ()
    problem: str = ""
    cure: str = ""
    output: str = ""
    """After a crash or a hang, the last that the process printed."""

    @property
    def is_sound(self) -> bool:
        return self.state in _SOUND_STATES


def _cause_and_cure(message: str) -> dict[str, str]:
    cause, _, cure = message.rpartition("; ")
    return {"problem": cause, "cure": cure}


def _examine(send: Send, info: Sequence[str]) -> None:
    """The child's side. It tells what it knows before each step that could be its last."""

    def before_opening(plugin: Plugin) -> None:
        runtime = plugin.spec.runtime
        library = os.fspath(runtime) if isinstance(runtime, str | os.PathLike) else ""
        hooks = dotted(plugin.hooks_version)
        send({"hooks": hooks, "library": library, "step": "while its library was loading"})

    state = "broken"
    try:
        plugin = load_plugin(BackendInfo(*info), before_opening)
        send({"abi": f"{plugin.table.abi.major}.{plugin.table.abi.minor}", "step": "in its probe"})
        state = "unavailable"
        backend = plugin.configure({})
        send({"state": "emulated" if backend.is_emulated else "usable", "device": backend.device})
    except HotshoeError as error:
        # A fault of the plugin's own has a cause, and the verdict of its probe has none.
        state = "broken" if error.__cause__ else state
        send({"state": state, **_cause_and_cure(str(error).partition(": ")[2])})
    send({"step": "at exit"})


def _requirements(distribution: str) -> list[Dependency]:
    found = []
    for line in importlib_metadata.requires(distribution) or ():
        try:
            wanted = Requirement(line)
            if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
                continue
            name = f"{wanted.name}{wanted.specifier}"
            version = importlib_metadata.version(wanted.name)
            found.append(Dependency(name, wanted.specifier.contains(version, True), version))
        except importlib_metadata.PackageNotFoundError:
            found.append(Dependency(name, False))
        except InvalidRequirement:
            continue
    return found


def _libraries(path: str, problem: str) -> list[Dependency]:
    library = read_library(path) if path else None
    names = [name for name in library.needed if not _C_LIBRARY.match(name)] if library else []
    return [Dependency(name, f"needs {name}," not in problem) for name in names]


def _probed(claim: Claim, timeout: float) -> dict[str, Any]:
    known: dict[str, Any] = {"step": "on import", "library": "", "problem": ""}
    try:
        for message in in_child(_examine, {"info": claim.info}, timeout):
            known.update(message)
    except ChildLostError as loss:
        cure = f'upgrade it, or keep "auto" from trying it: pip uninstall {claim.distribution}'
        known.update(state="hung" if loss.has_hung else "crashed", output=loss.output, cure=cure)
        known["problem"] = f"it {loss} {known['step']}"
    del known["step"]
    return known


def _diagnose(claim: Claim, timeout: float) -> Diagnosis:
    identity = claim.info.name, claim.info.version, claim.distribution
    if claim.refusal:
        refusal: dict[str, Any] = _cause_and_cure(claim.refusal)
        return Diagnosis(*identity, "name taken" if claim.info.entry_point else "broken", **refusal)
    known = _probed(claim, timeout)
    library = known.pop("library")
    if refused := _ABI_IN_A_REFUSAL.search(known["problem"]):
        known["abi"] = refused[1]
    if claim.info.name != PORTABLE:
        packages = _requirements(claim.distribution)
        known["dependencies"] = packages + _libraries(library, known["problem"])
        if unmet := [f'"{package.name}"' for package in packages if not package.is_met]:
            known["problem"] = known["problem"] or "not all that it requires is installed"
            known["cure"] = f"run: pip install {' '.join(unmet)}"
    return Diagnosis(*identity, **known)


def diagnose(timeout: float) -> list[Diagnosis]:
    with ThreadPoolExecutor(max(2, usable_cpus())) as pool:
        return list(pool.map(partial(_diagnose, timeout=timeout), claims()))
