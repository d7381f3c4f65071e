"""An offline owner's seconds in each round, by whichever veilfit is on the path: owners_round.py RPC FORMULA FILE..."""

import itertools
import logging
import sys
import tempfile
import time
from pathlib import Path

import veilfit

rpc, formula, *paths = sys.argv[1:]
logging.getLogger("veilfit").setLevel(logging.ERROR)
with tempfile.TemporaryDirectory() as folder:
    researcher, *owners = homes = [Path(folder, f"Party {position}") for position in range(len(paths) + 1)]
    cards, names = (
        [veilfit.init(home.name, home=home) for home in homes],
        (Path(folder, str(k)) for k in itertools.count()),
    )
    for home in homes:
        veilfit.trust(cards, home=home)
    veilfit.deploy(home=researcher, rpc=rpc)
    settings = {"title": "A study", "models": {"main": {"formula": formula, "family": "binomial"}}}
    study, after = veilfit.open_study(settings, home=researcher, rpc=rpc, owners=cards[1:]), None
    seconds = []
    for _ in range(25):
        replies, started = [], time.perf_counter()
        for home, path in zip(owners, paths, strict=True):
            replies.append(veilfit.submit(study, path, consent=True, home=home, output=next(names), after=after).reply)
        if not replies[0]:
            break
        seconds.append((time.perf_counter() - started) / len(owners))
        veilfit.relay(study, replies, home=researcher, rpc=rpc)
        after = veilfit.export_round(study, rpc=rpc)
print(seconds)
