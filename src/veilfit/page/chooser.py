"""Lists folders, so that files are read where they lie. An upload would make a copy, and could not be resumed."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from veilfit.data.stat_files import STAT_SUFFIXES

MOST_ENTRIES = 500
DATA_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".txt", ".dat", ".gz", ".parquet", ".pq"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    *STAT_SUFFIXES,
}


@dataclass
class Listing:
    folder: Path
    named: Path | None = None
    """The file whose whole path was typed. It is listed whatever its ending."""
    folders: list[Path] = field(default_factory=list)
    files: list[tuple[Path, str]] = field(default_factory=list)
    """Each with its size."""
    unlisted: int = 0
    fault: str | None = None


def list_folder(place: str, start: Path, suffixes: Collection[str]) -> Listing:
    # Windows' "Copy as path" adds the quotes.
    typed = os.path.expanduser(place.strip().strip('"'))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    listing = Listing(Path(os.path.normpath(start / typed)))
    try:
        if listing.folder.is_file():
            listing.named, listing.folder = listing.folder, listing.folder.parent
            listing.files.append((listing.named, _size(listing.named)))
        entries = sorted(listing.folder.iterdir(), key=lambda path: path.name.casefold())
    except (OSError, ValueError) as error:
        listing.fault = f"Cannot open {listing.folder}: {getattr(error, 'strerror', error)}. Check the path."
        return listing
    for path in entries:
        if path.name.startswith((".", "~$")) or path == listing.named:
            continue
        # Unlike Path's own tests, these never raise for an entry that cannot be read.
        if os.path.isdir(path):  # noqa: PTH112
            listing.folders.append(path)
        elif path.suffix.lower() in suffixes and os.path.isfile(path):  # noqa: PTH113
            listing.files.append((path, _size(path)))
    listing.unlisted = sum(len(kind[MOST_ENTRIES:]) for kind in (listing.folders, listing.files))
    del listing.folders[MOST_ENTRIES:], listing.files[MOST_ENTRIES:]
    return listing


def _size(path: Path) -> str:
    size = path.stat().st_size
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{max(size / 1e3, 1):.0f} kB"
