"""Numbers as every view prints them."""

import math


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return ""
    return "NA" if math.isnan(value) else f"{value:.{digits}g}"


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


def journal_p(value: float) -> str:
    if math.isnan(value):
        return ""
    if value < 0.001:
        return "<0.001"
    return ">0.99" if value > 0.99 else f"{value:.{3 if value < 0.0995 else 2}f}"


def p_equals(value: float) -> str:
    text = journal_p(value) or "NA"
    return f"p {text[0]} {text[1:]}" if text[0] in "<>" else f"p = {text}"


def decimals_for(spread: float) -> int:
    """As many as give this spread two significant digits."""
    return max(1 - math.floor(math.log10(spread)), 0) if 0 < spread < math.inf else 2


def fixed(value: float, decimals: int) -> str:
    if math.isnan(value):
        return "NA"
    text = f"{value:.3g}" if decimals > 6 or abs(value) >= 1e9 else f"{value:z,.{decimals}f}"
    return "−" + text[1:] if text.startswith("-") else text


def with_interval(estimate: float, low: float, high: float, is_ratio: bool) -> str:
    """As in "1.45 (1.12 to 1.88)", with more decimals where two would hide the interval."""
    decimals = decimals_for(high - low)

    def shown(value: float) -> str:
        if not is_ratio:
            return fixed(value, decimals)
        return fixed(value, max(2 if value < 100 else 0, decimals, decimals_for(value) if value < 0.01 else 0))

    return f"{shown(estimate)} ({shown(low)} to {shown(high)})"
