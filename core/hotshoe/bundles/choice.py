"""Narrows the chosen backends to those that can run a bundle's plans."""

from __future__ import annotations

from hotshoe.bundles.source import BundleSource
from hotshoe.errors import BackendUnavailableError, OptionError
from hotshoe.native import lib, new_sized, text
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.plugins.plugin import Backend
from hotshoe.plugins.selection import OptionsByBackend, Selection, Skipped
from hotshoe.runtime.source import ModelSource


def _fitted(backend: Backend, source: BundleSource, given: OptionsByBackend) -> Backend:
    name, stored, error = backend.name, source.backends.get(backend.name), new_sized("HsError")
    if stored is None:
        raise BackendUnavailableError(
            f"backend {name!r} is not in the bundle, which has {', '.join(source.backends)}; "
            "make the bundle again with --backend"
        )
    if lib.hs_check_stored([stored.native], backend.plugin.table, error):
        raise BackendUnavailableError(f"backend {name!r} {text(error.message)}")
    for key, value in stored.options.items():
        if given.get(name, {}).get(key, value) != value:
            raise OptionError(
                f"option {key!r} of backend {name!r} was fixed at {value!r} when the bundle was "
                "made; leave it out, or make the bundle again with --option"
            )
    options = {**backend.options, **stored.options}
    return backend if options == backend.options else backend.plugin.configure(options)


def narrowed(selection: Selection, source: ModelSource, given: OptionsByBackend) -> Selection:
    assert isinstance(source, BundleSource)
    usable, skipped = [], [*selection.skipped]
    ignored = dict(selection.ignored_options)
    with source.reading():
        for backend in selection.backends:
            name = backend.name
            try:
                usable.append(_fitted(backend, source, given))
            except BackendUnavailableError as error:
                if name in (selection.choice, PORTABLE):
                    raise
                skipped.append(Skipped(name, str(error).removeprefix(f"backend {name!r} ")))
                ignored.update({name: tuple(given[name])} if given.get(name) else {})
    return selection._replace(
        backends=tuple(usable), skipped=tuple(skipped), ignored_options=ignored
    )
