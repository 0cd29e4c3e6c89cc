"""Finds out what is wrong with an installed plugin, without risk to the calling process."""
