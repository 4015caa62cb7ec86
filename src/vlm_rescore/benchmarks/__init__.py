"""The benchmarks. Each one defines how its results are found, loaded and scored."""
