"""Decrypt a study's totals and fit it: python researcher/analyze.py study.json

VEILFIT_HOME picks the researcher and VEILFIT_RPC the chain.
"""

import argparse

import veilfit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="the signed study")
    analysis = veilfit.analyze(parser.parse_args().study)

    # For y ~ x these are the paper's five sums, and the sum of y² that inference needs.
    for name, total in analysis.sums().items():
        print(f"{name}: {total:.15g}")
    print(f"\n{analysis.summary()}")


if __name__ == "__main__":
    try:
        main()
    except veilfit.VeilfitError as error:
        raise SystemExit(error) from None
