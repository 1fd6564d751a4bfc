"""Checks the arguments of an as-of join."""

import datetime
import decimal
import numbers
from typing import Literal, get_args

from ._arguments import Columns, flag, index_of, names_of
from ._parameters import spell

Strategy = Literal["backward", "forward", "nearest"]
Tolerance = int | float | decimal.Decimal | datetime.timedelta
# The argument for both sides, and those for the left and the right one.
Named = tuple[Columns | None, Columns | None, Columns | None]


def arguments(
    columns: tuple[list[str], list[str]],
    on: Named,
    by: Named,
    strategy: Strategy,
    tolerance: Tolerance | None,
    allow_exact_matches: bool,
    suffix: str,
) -> dict[str, object]:
    """`columns` are those of the left side and of the right one."""
    if strategy not in get_args(Strategy):
        raise ValueError(f"strategy must be one of {get_args(Strategy)}, and not {strategy!r}")
    times, keys = _pairs(on, columns, "on"), _pairs(by, columns, "by")
    if len(times) != 1:
        raise ValueError(f"on must name one column of times, and names {len(times)}")
    left, right = columns
    shared = {second for first, second in times + keys if left[first] == right[second]}
    returned = [index for index in range(len(right)) if index not in shared]
    for name in (right[index] + suffix for index in returned if right[index] in left):
        if name in left or name in right:
            raise ValueError(f"two columns of the result would be named {name!r}. Pass another suffix")
    return {
        "on": times[0],
        "by": keys,
        "strategy": strategy,
        "tolerance": None if tolerance is None else _spell_tolerance(tolerance),
        "allow_exact_matches": flag(allow_exact_matches, "allow_exact_matches"),
        "suffix": suffix,
        "returned": returned,
    }


def _pairs(given: Named, columns: tuple[list[str], list[str]], what: str) -> list[tuple[int, int]]:
    both, *sides = given
    if sides.count(None) != 2 and (both is not None or None in sides):
        raise ValueError(f"pass {what}, or both left_{what} and right_{what}")
    left, right = (
        [index_of(name, of_side, f"{what}, for the {side} side,") for name in names_of(own or both or (), what)]
        for own, of_side, side in zip(sides, columns, ["left", "right"])
    )
    if len(left) != len(right):
        raise ValueError(f"left_{what} names {len(left)} columns, and right_{what} {len(right)}")
    return list(zip(left, right))


def _spell_tolerance(tolerance: Tolerance) -> object:
    is_number = isinstance(tolerance, numbers.Real | decimal.Decimal) and not isinstance(tolerance, bool)
    if not (is_number or isinstance(tolerance, datetime.timedelta)):
        raise TypeError(f"tolerance must be a number or a timedelta, and not {tolerance!r}")
    if not tolerance >= tolerance * 0 and tolerance != float("inf"):  # type: ignore[operator]
        raise ValueError(f"tolerance must be 0 or more, and is {tolerance!r}")
    return spell(tolerance, "tolerance")
