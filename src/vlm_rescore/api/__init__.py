"""The functions behind the command line. They print nothing, and raise `Refusal` for bad input.

Their options have the names of the flags, and their paths may be fsspec URLs.
"""
