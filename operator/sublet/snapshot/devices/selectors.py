"""Evaluates the selectors of a DeviceClass, which say in CEL which devices belong to it.

Sublet knows the part of CEL that classes use: comparisons of a device's driver, attributes and capacity, joined by
`&&`, `||` and `!`. That part parses as Python once its operators are renamed. It is interpreted here, and never run.
"""

import ast
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from sublet.cluster.device_kinds import Device
from sublet.gpus import parse_quantity

_STRING_OR_OPERATOR = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|//.*|&&|\|\||!(?!=)""")
_IN_PYTHON = {"&&": " and ", "||": " or ", "!": "~"}
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.In: lambda item, among: item in among},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}


class UnknownSelector(Exception):
    """Sublet cannot tell whether a device meets a selector."""


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


# A method gets the value that it is called on as its first argument.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"quantity": lambda text: parse_quantity(text, thousandths=True), "semver": _version},
    **{"compareTo": lambda a, b: (a > b) - (a < b), "isGreaterThan": operator.gt, "isLessThan": operator.lt},
    **{"startsWith": str.startswith, "endsWith": str.endswith, "contains": str.__contains__, "lowerAscii": str.lower},
}


def selects(expression: str, driver: str, device: Device) -> bool:
    """Whether a device meets a CEL expression. Raises UnknownSelector if that cannot be told."""
    fields = {
        "driver": driver,
        "attributes": _by_domain(driver, device.attributes),
        "capacity": _by_domain(driver, device.capacity),
        "allowMultipleAllocations": device.allow_multiple_allocations,
    }
    try:
        return _value(_parsed(expression), {"device": fields, "true": True, "false": False}) is True
    except (SyntaxError, LookupError, TypeError, ValueError, RecursionError, MemoryError) as error:
        raise UnknownSelector from error


@lru_cache(maxsize=256)
def _parsed(expression: str) -> ast.expr:
    def translate(found: re.Match[str]) -> str:
        return "" if found[0].startswith("//") else _IN_PYTHON.get(found[0], found[0])

    return ast.parse(f"({_STRING_OR_OPERATOR.sub(translate, expression)}\n)", mode="eval").body


class _Values(dict[str, Any]):
    """One domain's attributes or capacities. Each is converted when it is read, so an odd one harms no other."""

    def __getitem__(self, name: str) -> Any:
        typed = super().__getitem__(name)
        if "version" in typed or "value" in typed:
            return _version(typed["version"]) if "version" in typed else _FUNCTIONS["quantity"](str(typed["value"]))
        (value,) = typed.values()
        return value


def _by_domain(driver: str, qualified: Mapping[str, Any]) -> dict[str, _Values]:
    """A name with no domain is in the driver's. As in Kubernetes, an unknown domain is empty."""
    domains = defaultdict[str, _Values](_Values)
    for name, typed in qualified.items():
        domain, _, short = name.rpartition("/")
        domains[domain or driver][short] = typed
    return domains


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.List(items):
            return [_value(item, names) for item in items]
        case ast.Attribute(holder, name):
            return _value(holder, names)[name]
        case ast.Subscript(holder, key):
            return _value(holder, names)[_value(key, names)]
        case ast.UnaryOp(ast.Invert(), operand):
            return not _value(operand, names)
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, names)
        case ast.BoolOp(kind, operands):
            return _logical(operands, names, decisive=isinstance(kind, ast.Or))
        case ast.Compare(left, [kind], [right]):
            return _COMPARISONS[type(kind)](_value(left, names), _value(right, names))
        case ast.Call(ast.Name("has"), [ast.Attribute(holder, name)]):
            return name in _value(holder, names)
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*(_value(each, names) for each in arguments))
        case ast.Call(ast.Attribute(holder, name), arguments):
            return _FUNCTIONS[name](*(_value(each, names) for each in (holder, *arguments)))
    raise SyntaxError


def _logical(operands: list[ast.expr], names: Mapping[str, Any], *, decisive: bool) -> bool:
    """In CEL, an operand that decides the result makes the errors of the others harmless, whatever their order."""
    failure = None
    for operand in operands:
        try:
            if bool(_value(operand, names)) == decisive:
                return decisive
        except (LookupError, TypeError, SyntaxError) as error:
            failure = error
    if failure:
        raise failure
    return not decisive
