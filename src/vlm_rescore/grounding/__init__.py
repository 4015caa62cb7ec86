"""Parsing, grading and auditing of answers against their ground truth. This package needs only NumPy.

    grades = BoxKind(threshold=0.5).grade(Answers(texts), Decoding.named("letterbox", "llava"), targets)

This file imports nothing, so that `frame_names` can be used without NumPy.
"""
