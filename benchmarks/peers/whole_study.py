"""One study through whichever veilfit is on the path: whole_study.py RPC STUDY_AS_JSON FILE... It prints JSON."""

import json
import logging
import sys
import time

import veilfit

rpc, study, *paths = sys.argv[1:]
logging.getLogger("veilfit").setLevel(logging.ERROR)
rehearse = veilfit.rehearse
started = time.perf_counter()
analysis = rehearse(json.loads(study), paths, rpc=rpc)
seconds = time.perf_counter() - started
print(json.dumps({"rounds": analysis.rounds, "gas": max(analysis.gas["submit"]), "seconds": seconds}))
