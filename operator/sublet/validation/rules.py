"""Evaluates the CRDs' CEL rules."""

from functools import cache
from typing import Any

import celpy
from celpy.adapter import json_to_cel
from celpy.evaluation import CELEvalError


@cache
def _program(expression: str) -> celpy.Runner:
    environment = celpy.Environment()
    return environment.program(environment.compile(expression))


def holds(expression: str, value: Any) -> bool:
    """Returns whether a rule holds for a new object.

    As on the API server, a transition rule always holds for a new object, and a rule that cannot be evaluated fails.
    """
    if "oldSelf" in expression:
        return True
    try:
        answer = _program(expression).evaluate({"self": json_to_cel(value)})
    except (CELEvalError, ValueError):
        return False
    return not isinstance(answer, CELEvalError) and bool(answer)
