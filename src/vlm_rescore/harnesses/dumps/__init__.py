"""Dumps: the tables or JSON files in which a lab's own script saves a model's answers, one in each row.

Reading a dump has four steps: infer its schema (`inference`), read its rows (`rows`), group files into results
(`grouping`), and attach the ground truth (`examples`).
"""
