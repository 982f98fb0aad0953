"""Models with an effect for each group. The largest factor's effects are integrated out."""
