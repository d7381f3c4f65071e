"""Runs the benchmarks and rewrites their sections of the pages under docs/: run.py [NAME ...]"""

import logging
import os
import platform
import re
import sys
import textwrap
from importlib import metadata
from pathlib import Path

import accuracy
import features
import gas
import outsourcing
import owner
import rounds
import safeguards
import scaling
from build_artifact import ROOT

# What a user decides by comes first.
PAGES = {
    "Performance": [
        rounds.study_costs,
        safeguards.safeguards,
        rounds.other_rounds,
        owner.reading,
        rounds.large_sites,
    ],
    "Timings": [features.features, features.page, scaling.commands, owner.inputs, rounds.many_owners, scaling.scaling],
    "Comparisons": [
        accuracy.nist,
        accuracy.logistic,
        rounds.curves,
        gas.gas,
        gas.waiting,
        gas.paper_tables,
        owner.encrypting,
    ],
    "Outsourcing figures": [outsourcing.outsourcing, outsourcing.masking],
}


def wrapped(blocks):
    return "\n\n".join(each if each[0] in "|!" else textwrap.fill(each, 120, break_on_hyphens=False) for each in blocks)


def introduction(title):
    info = Path("/proc/cpuinfo")
    model = re.search("model name.*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("pyarrow", "pandas", "statsmodels", "phe"))
    return f"# {title}\n\n" + wrapped(
        [
            "`make bench` writes this page, running each peer beside veilfit; `make bench ONLY=gas` rewrites one "
            f"section. Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()}, with Python "
            f"{platform.python_version()}, {versions}. Times are wall-clock medians unless a section says otherwise. "
            "The machine is shared, and its speed can halve within an hour, so trust ratios more than times. "
            '"The paper" is Mutlu, Kurt Peker and Selçuk (2023), '
            "*Blockchain-based Privacy Preserving Linear Regression*."
        ]
    )


def main(names):
    logging.getLogger("veilfit").setLevel(logging.ERROR)
    known = [section.__name__ for sections in PAGES.values() for section in sections]
    if unknown := set(names) - set(known):
        raise SystemExit(f"No section {unknown}. They are {', '.join(known)}.")
    for title, sections in PAGES.items():
        rewrite(title, sections, names)


def rewrite(title, sections, names):
    page = ROOT / "docs" / f"{title.lower().replace(' ', '-')}.md"
    written = dict(re.findall(r"^## (.*)\n\n((?s:.*?))\n*(?=^## |\Z)", page.read_text() if page.exists() else "", re.M))
    for section in (each for each in sections if not names or each.__name__ in names):
        try:
            written[section.__doc__] = wrapped(section())
        except FileNotFoundError as error:
            print(f"Skipped {section.__name__}: {error}", file=sys.stderr)
            continue
        print(f"## {section.__doc__}\n\n{written[section.__doc__]}\n", flush=True)
        parts = [f"## {each.__doc__}\n\n{written[each.__doc__]}" for each in sections if each.__doc__ in written]
        page.write_text("\n\n".join([introduction(title), *parts]) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
