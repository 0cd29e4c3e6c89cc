"""Every failure that Hotshoe reports."""


class HotshoeError(Exception):
    """The base of them all. A message names the thing, the offending value and the way out."""

    def __str__(self) -> str:
        # A name from a model may hold a terminal's control codes.
        message = Exception.__str__(self)
        return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in message)


class ModelError(HotshoeError):
    """The model's file is missing, damaged or inconsistent."""


class UnsupportedError(HotshoeError):
    """The model is sound, but Hotshoe or the chosen backends cannot run it."""


class InputError(HotshoeError):
    """The arguments of a call do not fit the model. The module remains usable."""


class BackendError(HotshoeError):
    """A backend failed."""


class BackendUnavailableError(BackendError):
    """A backend is not installed, or cannot run on this machine."""


class OptionError(HotshoeError):
    """An option or a setting has an unknown key or a bad value."""


class MissingOptionError(OptionError, KeyError):
    """There is no option with that key."""


class OptionTypeError(OptionError):
    """An option has another type than the one given or asked for."""
