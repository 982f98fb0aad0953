"""The sampler. It knows no model; `sampling` is the way in."""
