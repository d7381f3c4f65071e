"""Runs an API call in a process that is killed outright at a chosen step."""

import itertools
import multiprocessing
import os
import signal

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["veilfit.rehearsal", "veilfit.party.relay", "veilfit.owner.sending", "scipy.special"])


def _run(step, name, arguments, options):
    import veilfit
    from veilfit import files
    from veilfit.chain.node import Node

    counter = itertools.count()

    def tick():
        if next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def around(owner, attribute, applies=lambda *given: True):
        original = getattr(owner, attribute)

        def wrapped(*given):
            if not applies(*given):
                return original(*given)
            result = original(*given)
            tick()
            return result

        setattr(owner, attribute, wrapped)

    # Between two of these nothing is written, so a kill there is the same as a kill at the first.
    around(Node, "request", lambda node, method, *params: method.startswith("eth_send"))
    around(veilfit.Home, "note")
    around(files, "write_new")
    around(files, "write_secret")
    tick()
    getattr(veilfit, name)(*arguments, **options)


def was_killed(step, name, *arguments, **options):
    """False when the call finished before that step came."""
    process = _context.Process(target=_run, args=(step, name, arguments, options))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0
