"""Command-line options, with errors that say what is accepted."""

import math
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, ArgumentTypeError
from collections.abc import Callable


def new_parser(workload: str, description: str | None) -> ArgumentParser:
    return ArgumentParser(prog=workload, description=description, formatter_class=ArgumentDefaultsHelpFormatter)


def whole_number(minimum: int, maximum: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.isdecimal() and minimum <= int(text) <= maximum:
            return int(text)
        raise ArgumentTypeError(f"{text!r} is not a whole number from {minimum} to {maximum}")

    return parse


def positive_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a number above 0")
    return value
