"""Every failure that Hotshoe reports."""


class HotshoeError(Exception):
    """The base class of Hotshoe's errors.

    The message is built from the fields, as "backend 'BACKEND' PROBLEM: CAUSE; HINT", and leaves
    out those that are empty. Read the fields rather than the message, whose wording may change.
    """

    backend: str = ""
    """The name of the backend that the error is about, if it is about one."""
    problem: str = ""
    """What could not be done, such as "cannot run here"."""
    cause: str = ""
    """Why it could not be done."""
    hint: str = ""
    """What the user can do about it."""

    def __init__(self, *args: object, backend: str = "", problem: str = "", hint: str = "") -> None:
        """Takes the cause as `Exception` takes its message."""
        super().__init__(*args)
        self.backend, self.problem, self.hint = backend, problem, hint
        self.cause = Exception.__str__(self)
        if backend or problem or hint:
            self.args = (f"backend {backend!r} {self.reason}" if backend else self.reason,)

    @property
    def reason(self) -> str:
        """The message without the backend's name, for a table that has a column for that."""
        text = ": ".join(filter(None, (self.problem, self.cause)))
        return f"{text}; {self.hint}" if self.hint else text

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
