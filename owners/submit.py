"""Take part in a study: python owners/submit.py study.json DATA.csv

VEILFIT_HOME picks the owner and VEILFIT_RPC the chain.
"""

import argparse
import sys

import veilfit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="the signed study")
    parser.add_argument("data", nargs="+", help="this site's rows")
    parser.add_argument("--yes", action="store_true", help="consent without being asked")
    arguments = parser.parse_args()

    def agrees(consent: veilfit.Consent) -> bool:
        print(consent, file=sys.stderr)
        return arguments.yes or (sys.stdin.isatty() and input("Send? [y/N] ").strip().lower() == "y")

    sent = veilfit.submit(arguments.study, arguments.data, consent=agrees)
    print(f"Submitted for {sum(each.gas for each in sent.transactions):,} gas")


if __name__ == "__main__":
    try:
        main()
    except veilfit.VeilfitError as error:
        raise SystemExit(error) from None
