"""The errors, warnings, records and naming rules that every package shares. Nothing here reads a file."""
