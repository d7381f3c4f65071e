"""A study's files for a journal and for R."""

from pathlib import Path
from typing import TYPE_CHECKING

from veilfit import files
from veilfit.views.manuscript import figure_files
from veilfit.views.study import covariance_csv

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis


def save_word(analysis: "Analysis", path: files.PathLike) -> None:
    # Nothing else needs python-docx.
    from veilfit.views.word import word_document

    files.write_new(path, word_document(analysis))


def save_figures(analysis: "Analysis", folder: files.PathLike) -> list[Path]:
    with files.writing(folder):
        Path(folder).mkdir(exist_ok=True)
    contents = {Path(folder, name): content for name, content in figure_files(analysis)}
    for path, content in contents.items():
        files.write_new(path, content)
    return list(contents)


def save_covariance(analysis: "Analysis", path: files.PathLike) -> None:
    files.write_new(path, covariance_csv(analysis))
