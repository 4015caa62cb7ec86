"""The benchmarks. Each says how its results are found, loaded and scored."""
