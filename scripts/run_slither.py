"""Run slither on the sources and settings that the shipped artifact is built from."""

import json
import subprocess
import sys

from build_artifact import ROOT, SOLC, standard_input

if __name__ == "__main__":
    target = ROOT / "build" / "slither-input.json"
    target.parent.mkdir(exist_ok=True)
    request = standard_input()
    request["settings"]["outputSelection"] = {"*": {"*": ["*"], "": ["ast"]}}
    target.write_text(json.dumps(request), "utf-8")
    options = ["--compile-force-framework", "solc-json", "--solc", str(SOLC), "--fail-pedantic"]
    # These two only point out that assembly and deadlines exist, and both are meant.
    options += ["--exclude", "assembly,timestamp"]
    raise SystemExit(subprocess.run([sys.argv[1], str(target), *options], cwd=ROOT, check=False).returncode)
