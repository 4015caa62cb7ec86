"""Benchmarks of speed and memory, on simulated data of real size. See docs/performance.md."""
