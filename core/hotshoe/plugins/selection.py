"""Turns the `backend` and `options` arguments into backends, in order of preference."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from hotshoe.cache import Cache
from hotshoe.errors import BackendError, BackendUnavailableError, OptionError
from hotshoe.plugins import defaults
from hotshoe.plugins.discovery import PORTABLE, BackendInfo, installed
from hotshoe.plugins.plugin import Backend, import_plugin, load_plugin

AUTO = "auto"
FASTEST = "fastest"

BackendChoice = str | Sequence[str]
OptionsByBackend = Mapping[str, Mapping[str, Any]]


class Skipped(NamedTuple):
    backend: str
    reason: str


class Selection(NamedTuple):
    choice: BackendChoice
    backends: tuple[Backend, ...]
    """`portable` is among them, and takes whatever reaches it."""
    skipped: tuple[Skipped, ...]
    ignored_options: dict[str, tuple[str, ...]]
    was_measured: bool = False
    """A race has just chosen these, and compiled their plans on the way."""

    @property
    def cache_dir(self) -> str:
        """The folder to which a backend's option moves the cache, or an empty string."""
        places = (b.options.get(b.plugin.spec.cache_dir_option) for b in self.backends)
        return str(next(filter(None, places), ""))

    def may_skip(self, backend: str) -> bool:
        """Whether the next backend takes over if this one fails."""
        is_chosen = any(each.name == backend for each in self.backends)
        return is_chosen and _is_optional(backend, self.choice)

    def without(self, failed: Sequence[Skipped]) -> Selection:
        names = dict(failed)
        backends = tuple(backend for backend in self.backends if backend.name not in names)
        return self._replace(backends=backends, skipped=(*self.skipped, *failed))

    def names(self, backend: str) -> bool:
        """Whether the caller asked for this backend. "auto" asks for every usable one."""
        return self.choice in (AUTO, backend) or (
            not isinstance(self.choice, str) and backend in self.choice
        )


def _is_optional(backend: str, choice: BackendChoice) -> bool:
    return backend not in (choice, PORTABLE)


def parse_choice(text: str) -> BackendChoice:
    """Parses a flag or a variable that holds a name, or names with commas between them."""
    return (
        [name.strip() for name in text.split(",") if name.strip()] if "," in text else text.strip()
    )


def not_installed(name: str, present: Collection[str]) -> BackendUnavailableError:
    import difflib

    from hotshoe.installing import PLUGINS, install_hint

    known = [*present, *PLUGINS, AUTO, FASTEST]
    if name in PLUGINS:
        hint = install_hint(name)
    elif similar := difflib.get_close_matches(name.lower(), known, 1, 0.75):
        hint = f"did you mean {similar[0]!r}?"
    else:
        hint = "check the name, or install the plugin as its author describes"
    cause = f"is not installed (installed: {', '.join(present)})"
    return BackendUnavailableError(cause, backend=name, hint=hint)


def emulated(backend: Backend) -> Skipped:
    return Skipped(backend.name, f"is emulated here ({backend.device}); name it to use it")


def _check_for_hardware(info: BackendInfo) -> None:
    """Spares "auto" a probe that could only find an emulator: starting one takes tens of ms."""
    try:
        reason = import_plugin(info).call("hotshoe_missing_hardware")
    except BackendError as error:
        raise BackendUnavailableError(
            error.cause, problem=error.problem, hint=error.hint
        ) from error
    if reason:
        raise BackendUnavailableError(f"is emulated here ({reason})", hint="name it to use it")


def _checked_choice(choice: object) -> BackendChoice:
    if choice is None:
        choice = parse_choice(os.environ.get("HOTSHOE_BACKEND") or AUTO)
    if isinstance(choice, str) and choice:
        return choice
    names = choice if isinstance(choice, list | tuple) else ()
    if names and all(isinstance(name, str) and name not in ("", AUTO, FASTEST) for name in names):
        return tuple(dict.fromkeys(names))
    raise OptionError(
        f"backend must be 'auto', 'fastest', a name or a list of names, not {choice!r}"
    )


def _checked_options(options: object) -> OptionsByBackend:
    if options is None:
        return {}
    if isinstance(options, Mapping) and all(isinstance(own, Mapping) for own in options.values()):
        return options
    raise OptionError(
        f"options must map each backend's name to its options, as in "
        f"{{'portable': {{'isa': 'auto'}}}}, not {options!r}"
    )


def select(
    choice: BackendChoice | None, options: OptionsByBackend | None, cache: Cache
) -> Selection:
    """Loads and probes the chosen backends.

    For "fastest" it gives `portable` alone, since the others are first tried in child processes.
    """
    choice, options = _checked_choice(choice), _checked_options(options)
    if choice == FASTEST:
        return select(PORTABLE, options, cache)._replace(choice=FASTEST)
    named = [] if choice == AUTO else [choice] if isinstance(choice, str) else [*choice]
    present = installed(cache, named if isinstance(choice, str) else ())
    usable, skipped = [], []
    for name in dict.fromkeys([*(named or present), PORTABLE]):
        try:
            if name not in present:
                raise not_installed(name, present)
            if choice == AUTO and name not in options:
                _check_for_hardware(present[name])
            with cache.in_use():
                backend = load_plugin(present[name]).configure(options.get(name, {}))
        except BackendUnavailableError as error:
            if not _is_optional(name, choice):
                raise
            skipped.append(Skipped(name, error.reason))
            continue
        if choice == AUTO and backend.is_emulated:
            skipped.append(emulated(backend))
        else:
            usable.append(backend)
    if choice == AUTO:
        usable.sort(key=lambda backend: -backend.rank)

    in_use = {backend.name for backend in usable}
    ignored = {
        name: tuple(dict.fromkeys([*defaults.unclaimed.get(name, ()), *options.get(name, ())]))
        for name in (*defaults.unclaimed, *options)
        if name not in in_use
    }
    return Selection(
        choice, tuple(usable), tuple(skipped), {n: keys for n, keys in ignored.items() if keys}
    )
