"""`veilfit outsource`."""

from argparse import Namespace

from veilfit import outsource
from veilfit.cli import shared
from veilfit.cli.terminal import say, show, show_json


def run_outsource(arguments: Namespace) -> None:
    {"prepare": _prepare, "solve": _solve, "finish": _finish}[arguments.step](arguments)


def _prepare(arguments: Namespace) -> None:
    options = {key: getattr(arguments, key) for key in ("method", "model", "degree", "protocol", "accept_leak")}
    home = shared.home(arguments)
    job = outsource.prepare(
        arguments.study, arguments.data, arguments.output, home=home, site=shared.site(arguments), **options
    )
    show(job)
    if arguments.method == "rns":
        say(f"Give each channel folder in {job} to a different worker: any two together reveal the rows.")
    else:
        say(f"Give {job} to the worker, who runs `veilfit outsource solve`. The key stays in {home.path}.")


def _solve(arguments: Namespace) -> None:
    outsource.solve(arguments.job)
    say(f"Solved. Give {arguments.job} back to the client, who runs `veilfit outsource finish`.")


def _finish(arguments: Namespace) -> None:
    result = outsource.finish(arguments.job, home=shared.home(arguments))
    if arguments.json:
        show_json(result.to_dict())
    else:
        show(result.summary())
