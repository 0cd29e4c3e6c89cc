"""From an optimized graph to a plan for one set of input shapes."""
