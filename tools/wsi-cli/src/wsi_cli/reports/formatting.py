"""Values as people read them."""

import math
from numbers import Integral, Real


def display(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"  # noqa: RUF001
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real) and 0 < abs(float(value)) < 0.001:
        return f"{value:.1e}"
    if isinstance(value, Real):
        return (
            f"{value:,.0f}"
            if abs(float(value)) >= 1000
            else f"{value:.3f}".rstrip("0").rstrip(".") or "0"
        )
    return str(value)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def p_value(p: float | None) -> str:
    return "not estimable" if p is None else "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def sentences(*parts: object) -> str:
    """Joined with spaces. What is not a sentence is a condition that did not hold."""
    return " ".join(part for part in parts if part and isinstance(part, str))
