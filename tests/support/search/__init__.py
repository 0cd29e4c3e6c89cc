"""A search for wrong results, on seeded random ONNX graphs. `python -m support.search` runs it.

`generator` joins `motifs` into a `case`. `semantics` gives each element an interval of right
values. `engines` runs the case on ONNX Runtime, on the unoptimized graph's NumPy reference, and
optimized on each backend, and all must land in those intervals. `shrinking` makes a failure small.

`dynamic_sketch` builds a graph for several calls whose sizes differ, and `dynamic_motifs` adds
sizes from shapes and from data, branches and loops.

To cover another operator, add its meaning to `semantics.py` and draw it in `motifs.py`.
"""
