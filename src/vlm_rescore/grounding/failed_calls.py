"""Recognition of the texts that harnesses and scripts save in place of an answer when the call to the model failed."""

import re

FAILED_CALL = (
    r"\s*+(?:Fail(?:ed)? to obtain answer"  # VLMEvalKit
    r"|\[(?:LMMS_EVAL_[A-Z]|[A-Z_]{0,30}(?:REQUEST|GENERATION)_FAILED|SAFETY_BLOCKED)"  # lmms-eval and its forks
    r"|(?i:\[?(?:api[ _]?|request[ _])?error(?: code)?[:\]]|request (?:failed|timed out)))"
)
_PATTERN = re.compile(FAILED_CALL)


def is_failed_call(text: str) -> bool:
    """Return whether a text starts like the error message of a failed call."""
    return _PATTERN.match(text) is not None
