"""Puts the screens together, and decides what happens before and after each."""

from importlib import resources

import jinja2
from flask import Flask, Response, g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from veilfit.errors import VeilfitError
from veilfit.page.desk import Desk, Notice
from veilfit.page.gate import HEADERS
from veilfit.page.screens import data, demo, sending, site, study
from veilfit.page.screens.shared import go, go_back
from veilfit.page.wording import FILTERS
from veilfit.text import printable

MOST_FORM_BYTES = 1_000_000
_ALWAYS_OPEN = {None, "static", "report_style"}
_FAULTS = {
    404: "There is no such screen.",
    413: f"The form is larger than {MOST_FORM_BYTES:,} bytes. Files are chosen by name, and never uploaded.",
    500: "veilfit met a fault of its own. The window in which it runs has details to report.",
}


def create_app(desk: Desk) -> Flask:
    app = Flask("veilfit.page")
    # It names Flask's logger, which under `veilfit` would lose its tracebacks.
    app.name = "veilfit-page"
    # No form has parts, so an upload is refused before it can be spooled to disk.
    app.config.update(MAX_CONTENT_LENGTH=MOST_FORM_BYTES, MAX_FORM_MEMORY_SIZE=MOST_FORM_BYTES, MAX_FORM_PARTS=0)
    app.jinja_options = {"undefined": jinja2.StrictUndefined, "finalize": _as_text, "trim_blocks": True}
    app.jinja_env.filters.update(FILTERS)
    app.jinja_env.tests["printable"] = str.isprintable
    app.jinja_env.globals.update(desk=desk, take_notice=lambda: _take_notice(desk))
    for module in (site, study, data, sending, *([demo] if desk.demo else [])):
        app.register_blueprint(module.screens)

    @app.get("/report.css")
    def report_style() -> Response:
        style = resources.files("veilfit.views").joinpath("templates", "style.css")
        return Response(style.read_bytes(), mimetype="text/css")

    @app.before_request
    def require_keys() -> ResponseReturnValue | None:
        g.desk = desk
        if request.endpoint in _ALWAYS_OPEN:
            return None
        if not desk.is_unlocked and desk.has_keys and request.endpoint != "site.unlock":
            desk.unlock_unasked()
        if desk.is_unlocked:
            return go("site.index") if request.endpoint in ("site.welcome", "site.unlock") else None
        entrance = "site.unlock" if desk.has_keys else "site.welcome"
        return None if request.endpoint == entrance else go(entrance)

    @app.after_request
    def restrict(response: Response) -> Response:
        for name, value in HEADERS.items():
            if name != "Content-Security-Policy" or name not in response.headers:
                response.headers[name] = value
        return response

    @app.errorhandler(VeilfitError)
    def refuse(error: VeilfitError) -> ResponseReturnValue:
        if request.method == "POST":
            desk.notice = Notice("bad", str(error))
            return go_back()
        return render_template("fault.html", cause=str(error)), 409

    @app.errorhandler(HTTPException)
    def fail(error: HTTPException) -> ResponseReturnValue:
        cause = _FAULTS.get(error.code or 500, "The request does not fit this screen. Reload it, and try again.")
        return render_template("fault.html", cause=cause), error.code or 500

    return app


def _as_text(value: object) -> object:
    """Escaping leaves the controls that reorder text, with which one name could pose as another."""
    return value if hasattr(value, "__html__") else printable(str(value))


def _take_notice(desk: Desk) -> Notice | None:
    notice, desk.notice = desk.notice, None
    return notice
