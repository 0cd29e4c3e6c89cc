"""From an optimized graph to a plan, which serves every shape that passes its guards."""
