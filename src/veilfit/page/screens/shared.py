"""What several screens do alike."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from veilfit.errors import StudyError
from veilfit.page.chooser import Listing, list_folder
from veilfit.page.desk import Desk, Notice
from veilfit.page.jobs import Job
from veilfit.page.participation import Participation


def desk() -> Desk:
    current: Desk = g.desk
    return current


def participation() -> Participation:
    return desk().participation(g.study_id) or abort(404)


def study_screens(name: str) -> Blueprint:
    """Screens about one study. Its id passes from each address to the next by itself."""
    screens = Blueprint(name, __name__, url_prefix="/study/<study_id>")

    @screens.url_value_preprocessor
    def take_id(_: str | None, values: dict[str, Any] | None) -> None:
        g.study_id = (values or {}).pop("study_id")

    @screens.url_defaults
    def give_id(_: str, values: dict[str, Any]) -> None:
        values.setdefault("study_id", g.get("study_id"))

    @screens.context_processor
    def give_study() -> dict[str, Any]:
        return {"part": desk().participation(g.study_id) if desk().is_unlocked else None}

    return screens


def go(endpoint: str, good_news: str | None = None, **values: Any) -> Response:
    if good_news:
        desk().notice = Notice("good", good_news)
    return redirect(url_for(endpoint, **values), 303)


def go_back() -> Response:
    is_ours = (request.referrer or "").startswith(request.url_root)
    return redirect(request.referrer, 303) if is_ours else go("site.index")


def await_job(job: Job[Any], heading: str, progress_url: str | None = None) -> None:
    """Unless the job ends soon, answers with a screen that shows its progress, and reloads when it ends."""
    if not job.ends_soon():
        progress_url = progress_url or url_for("sending.progress", job_id=job.id)
        page = render_template("working.html", heading=heading, job=job, progress_url=progress_url)
        abort(Response(page, mimetype="text/html"))


def browse(suffixes: Collection[str]) -> Listing:
    listing = list_folder(request.args.get("place", ""), desk().folder, suffixes)
    if not listing.fault:
        desk().folder = listing.folder
    return listing


def chosen_files() -> list[Path]:
    if not (paths := request.form.getlist("path")):
        raise StudyError("No file was chosen. Tick one in the list.")
    if any("\0" in path for path in paths):
        abort(400)
    return [Path(path).absolute() for path in paths]


def download(name: str, text: str) -> Response:
    response = Response(text, mimetype="application/octet-stream")
    response.headers.set("Content-Disposition", "attachment", filename=name.encode("ascii", "ignore").decode())
    return response
