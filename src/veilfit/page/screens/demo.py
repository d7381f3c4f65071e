"""The two things that only the demo shows: a study on request, and the researcher's report."""

from flask import Blueprint, Response, abort, g, render_template, url_for
from flask.typing import ResponseReturnValue

from veilfit.errors import ChainError
from veilfit.page.screens.shared import await_job, desk, go, participation

screens = Blueprint("demo", __name__, url_prefix="/demo")

_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


@screens.get("/study")
def study() -> ResponseReturnValue:
    job = (desk().demo or abort(404)).open_for(desk().home().card)
    await_job(job, "Opening the demo's study", url_for("demo.progress"))
    if not job.result:
        raise ChainError(job.error)
    desk().add(job.result)
    return go("study.roster", study_id=job.result.id)


@screens.get("/progress")
def progress() -> ResponseReturnValue:
    job = (desk().demo or abort(404)).opening or abort(404)
    return {"has_moved_on": not job.is_alive(), "progress": job.progress}


@screens.get("/report/<study_id>")
def report(study_id: str) -> ResponseReturnValue:
    g.study_id = study_id
    demo, part = desk().demo or abort(404), participation()
    if not part.choices.is_finished or part.entries()[-1].kind == "decline":
        return go("sending.rounds")
    job = part.prepared("report", "Decrypting the totals, and fitting the models", lambda: demo.report(part.study))
    await_job(job, "The researcher is writing the report")
    if not job.result:
        part.forget("report")
        return render_template("fault.html", cause=job.error), 409
    return Response(job.result, headers={"Content-Security-Policy": _REPORT_POLICY})
