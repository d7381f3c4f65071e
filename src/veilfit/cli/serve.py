"""`serve`: the owner's page."""

import webbrowser
from argparse import Namespace
from contextlib import suppress

from veilfit.cli.terminal import say, show
from veilfit.errors import StudyError


def run_serve(arguments: Namespace) -> None:
    from veilfit.page.server import serving

    if arguments.demo and arguments.home:
        raise StudyError("The demo makes a throwaway home, and never touches yours. Leave out --home.")
    options = {"home": arguments.home, "rpc": arguments.rpc, "port": arguments.port, "is_demo": arguments.demo}
    with suppress(KeyboardInterrupt), serving(**options) as page:
        show(page.address)
        say("That address opens your page, so keep it to yourself. Leave this running; Ctrl-C stops it.")
        if not arguments.no_browser:
            page.launch(webbrowser.open)
        page.wait()
