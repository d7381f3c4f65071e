"""A bar on stderr for a long read. Import this only when one is needed, since it loads Rich."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from veilfit.text import printable


class ReadingBar:
    """It pulses, because a file's number of rows is not known until its end."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task("", total=None)

    def show(self, message: str) -> None:
        self._progress.update(self._task, description=printable(message), refresh=True)
        self._progress.start()

    def close(self) -> None:
        self._progress.stop()
