"""Writes a fault as a program that replays it."""

from support.search.engines import find_faults
from support.search.shrinking import shrink

_PROGRAM = """\
{comments}
import numpy as np
from numpy import inf, nan

from support.search.case import Case, Node
from support.search.control import Body
from support.search.engines import find_faults

case = {case}
assert not (faults := find_faults(case, {engines})), faults
"""


def report(seed, case, fault, engines, find=find_faults):
    """Shrinks the case. Gives a title that names the kind of fault, and the program."""
    small = shrink(case, fault, find)
    faults = find(small, engines) or [fault]
    failing = [each.engine for each in faults]
    title = f"{' '.join(node.op for node in small.nodes)} on {', '.join(failing)}"
    lines = [f"{title} (seed {seed})"]
    lines += [f"{each.engine}: {each.kind}: {each.detail}" for each in faults]
    comments = "\n".join(f"# {line}" for line in "\n".join(lines).splitlines())
    return title, _PROGRAM.format(comments=comments, case=small.source(), engines=failing)
