"""Argument types that say what they expected."""

import argparse
import math
from collections.abc import Callable


def whole_number(minimum: int, maximum: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) <= (maximum or 2**63 - 1):
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {minimum} to {maximum or '2**63 - 1'}, got {text!r}"
            )
        return int(text)

    return parse


def positive_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number, got {text!r}")
    return value
