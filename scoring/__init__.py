"""Boxes, frames, answers, statistics and the benchmarks. Nothing here writes a file or imports Prefect."""
