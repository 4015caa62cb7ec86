"""The reasons why an answer may give no prediction."""

from enum import StrEnum


class AnswerProblem(StrEnum):
    """The reason why an answer was not read. Stores hold these values, so they must not change."""

    NO_BOX = "no box"
    A_POINT = "a point"
    TOO_FEW_NUMBERS = "too few numbers"
    TOO_MANY_NUMBERS = "too many numbers"
    NOT_A_BARE_LIST = "not a bare list"
    OUT_OF_RANGE = "out of range"
    EMPTY_OR_REVERSED = "empty or reversed"
    TOO_LONG = "too long"
    FAILED_CALL = "failed call"
    CUT_OFF = "cut off while reasoning"
    NO_POINT = "no point"
    NO_SPAN = "no span"
