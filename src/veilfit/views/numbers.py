"""Numbers as every view prints them."""

import math


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return ""
    return "NA" if math.isnan(value) else f"{value:.{digits}g}"


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)
