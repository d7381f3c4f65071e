"""Draws a chart: as SVG that can stand inside a page, or as an SVG or PNG file."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.figure import Figure

from veilfit.views.chart import INK, MARK, RULE, SOFT, WIDTH_INCHES, Chart

_DOTS_PER_INCH = 300
# The stylesheet sets these variables, so that a figure follows the page into dark mode.
_CSS_VARIABLES = {INK: "--ink", SOFT: "--soft", RULE: "--rule", MARK: "--mark"}

_STYLE = {
    # Text stays text, and a user's `$` starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    # Ids are random without a salt.
    "svg.hashsalt": "veilfit",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "grid.color": RULE,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-5, 7),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}


@contextmanager
def _house_style() -> Iterator[None]:
    """Draw and save inside this. It sets the user's own matplotlib settings aside."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # matplotlib only measures the text. The browser draws it, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def image(chart: Chart, kind: Literal["svg", "png"], transparent: bool = False) -> bytes:
    saved = io.BytesIO()
    with _house_style():
        figure = Figure(figsize=(WIDTH_INCHES, chart.height_inches), layout="constrained")
        chart.draw(figure.add_subplot())
        # A very long figure must not exhaust the memory.
        dots = min(_DOTS_PER_INCH, 9000 / chart.height_inches)
        figure.savefig(saved, format=kind, dpi=dots, transparent=transparent, metadata={"Date": None})
    return saved.getvalue()


def inline_svg(chart: Chart, figure_id: str) -> str:
    """`figure_id` must be unique in the page. It begins every id inside the figure."""
    root = ElementTree.fromstring(image(chart, "svg", transparent=True))
    for element in root.iter():
        # HTML needs no namespaces.
        element.tag = _local_name(element.tag)
        element.attrib = {_local_name(name): value for name, value in element.attrib.items()}
        _prefix_ids(element.attrib, figure_id)
        _use_page_colours(element.attrib)
    for parent in list(root.iter()):
        # The metadata is of no use, and the style sheet would apply to the whole page.
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    root.attrib |= {"id": figure_id, "role": "img", "aria-label": chart.caption}
    # ElementTree escapes all text and attributes.
    return ElementTree.tostring(root, encoding="unicode")


def _local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _prefix_ids(attributes: dict[str, str], prefix: str) -> None:
    if "id" in attributes:
        attributes["id"] = f"{prefix}-{attributes['id']}"
    for reference in attributes.keys() & {"href", "clip-path"}:
        attributes[reference] = attributes[reference].replace("#", f"#{prefix}-")


def _use_page_colours(attributes: dict[str, str]) -> None:
    if "style" in attributes:
        for colour, variable in _CSS_VARIABLES.items():
            attributes["style"] = attributes["style"].replace(colour, f"var({variable}, {colour})")
