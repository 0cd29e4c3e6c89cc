"""What a plugin's Python half uses. docs/architecture.md says how the parts fit."""

from hotshoe.plugins.hooks import BackendSpec, Options, Partition, Program, hookimpl, pack_words

__all__ = ["BackendSpec", "Options", "Partition", "Program", "hookimpl", "pack_words"]
