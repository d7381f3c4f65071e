"""Tidy rows as pandas and JSON take them."""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def frame(rows: Any, **options: Any) -> "pd.DataFrame":
    # pandas is slow to import, and the command line never needs it.
    import pandas as pd

    table: pd.DataFrame = pd.DataFrame(rows, **options)
    return table


def index_of(data: object) -> "pd.Index[Any] | None":
    import pandas as pd

    return data.index if isinstance(data, pd.DataFrame) else None


def json_ready(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
