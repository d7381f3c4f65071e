"""Keeps text that others wrote from being taken for more by a terminal, a spreadsheet or Markdown."""

import re
import unicodedata

_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def is_control(character: str) -> bool:
    """Whether a character could move a terminal's cursor or reorder the text around it."""
    return (
        unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(character) in _BIDI_CONTROLS
    )


def printable(text: str) -> str:
    """Safe for a terminal: control characters other than line ends are shown as escapes."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(ascii(each)[1:-1] if each != "\n" and is_control(each) else each for each in text)


def spreadsheet_text(text: str) -> str:
    """A leading quote stops a spreadsheet from running the cell as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$@]|^[-+=]|:(?=/)|(?<=www)\.)", r"\\\1", text)
