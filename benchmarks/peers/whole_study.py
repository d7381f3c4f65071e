"""One logistic study through whichever veilfit is on the path: whole_study.py RPC FORMULA FILE... It prints JSON."""

import json
import logging
import sys
import time

import veilfit

rpc, formula, *paths = sys.argv[1:]
logging.getLogger("veilfit").setLevel(logging.ERROR)
study = {"title": "A study", "models": {"main": {"formula": formula, "family": "binomial"}}}
rehearse = veilfit.rehearse
started = time.perf_counter()
analysis = rehearse(study, paths, rpc=rpc)
seconds = time.perf_counter() - started
print(json.dumps({"rounds": analysis.rounds, "gas": max(analysis.gas["submit"]), "seconds": seconds}))
