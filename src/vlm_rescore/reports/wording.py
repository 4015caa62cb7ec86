"""The message of a warning or an action."""


def sentence(record: object) -> str:
    """Return the message of a warning or an action."""
    return str(record)
