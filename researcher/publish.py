"""Publish a study: python researcher/publish.py STUDY.toml study.json OWNER.card...

VEILFIT_HOME picks the researcher and VEILFIT_RPC the chain.
"""

import argparse
from pathlib import Path

import veilfit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="the study file")
    parser.add_argument("output", help="where to write the signed study")
    parser.add_argument("cards", nargs="*", type=Path, help="the owners' cards (default: as in the study file)")
    arguments = parser.parse_args()

    owners = [veilfit.Card.from_json(path.read_bytes(), str(path)) for path in arguments.cards]
    contract = veilfit.deploy()
    study = veilfit.open_study(arguments.study, arguments.output, owners=owners or None)
    print(f"Study {study.id} is open at {contract}. Send {arguments.output} to its owners.")


if __name__ == "__main__":
    try:
        main()
    except (veilfit.VeilfitError, OSError) as error:
        raise SystemExit(error) from None
