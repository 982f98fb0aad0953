"""Side-by-side timings. Run `python -m benchmarks`; docs/speed.md has the method."""
