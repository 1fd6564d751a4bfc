"""Spells out the values of a query's `$1` and `$name` for the compiled part."""

import datetime
import decimal
import numbers
from collections.abc import Mapping, Sequence

Parameters = Mapping[str, object] | Sequence[object] | None

MAX_DECIMAL_DIGITS = 38


def spell_all(params: Parameters) -> dict[str, object]:
    if params is None:
        return {}
    if isinstance(params, Mapping):
        return {name.removeprefix("$"): spell(value, name) for name, value in params.items()}
    if isinstance(params, str | bytes) or not isinstance(params, Sequence):
        raise TypeError(f"params must be a list for $1 or a dict for $name, but it is a {type(params).__name__}")
    return {str(place): spell(value, str(place)) for place, value in enumerate(params, 1)}


def spell(value: object, name: str) -> object:
    """Bytes, a list, or an Arrow type with the value's text."""
    match value:
        case None:
            return ("Null", None)
        case bytes():
            return value
        case str():
            return ("Utf8", value)
        case bool():
            return ("Boolean", str(value).lower())
        case numbers.Integral():
            return ("Int64" if int(value) < 2**63 else "UInt64", str(int(value)))
        case decimal.Decimal() if value.is_finite():
            return (f"Decimal128({MAX_DECIMAL_DIGITS}, {max(0, -int(value.as_tuple().exponent))})", f"{value:f}")
        case numbers.Real():
            return ("Float64", repr(float(value)))
        case datetime.datetime():
            unit = "ns" if getattr(value, "nanosecond", 0) else "us"
            return (f"Timestamp({unit})" if value.tzinfo is None else f'Timestamp({unit}, "UTC")', value.isoformat())
        case datetime.date():
            return ("Date32", value.isoformat())
        case datetime.time():
            return ("Time64(us)", value.isoformat())
        case datetime.timedelta():
            nanos = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
            return ("Interval(MonthDayNano)", f"{value.days} days {value.seconds}.{nanos:09} seconds")
        case list() | tuple():
            return [spell(item, name) for item in value]
    raise TypeError(f"the parameter ${name} is a {type(value).__name__}, which SQL has no value for")
