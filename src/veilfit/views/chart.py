"""A figure that is not drawn yet, so that a view without figures never loads matplotlib."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, SOFT, RULE, MARK = "#1c2430", "#566070", "#d9dee5", "#1f62b0"
# The text width of a journal's page, and narrow enough to be legible when a phone shrinks it.
WIDTH_INCHES = 6.3


@dataclass(frozen=True)
class Chart:
    kind: str
    """A word for its file's name. Never a user's text."""
    caption: str
    draw: Callable[["Axes"], None]
    height_inches: float = 3.2


def chart_text(text: str, most: int) -> str:
    # XML cannot hold every character that a name can.
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else text[: most - 1] + "…"
