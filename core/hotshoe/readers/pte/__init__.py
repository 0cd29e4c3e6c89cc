"""Reads ExecuTorch's .pte files, with neither torch nor executorch."""
