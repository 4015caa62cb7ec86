"""Boxes, frames, answers, grading and the audit. Only `sources` and `truth` read files, and nothing writes one."""
