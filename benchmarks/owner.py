"""What an owner's machine does: reading, summing and encrypting."""

import functools
import importlib.util
import itertools
import sys
import time

import numpy as np
import phe
import polars as pl
import pyreadstat
from measure import PEERS, numbers, peak_megabytes, run, scratch, seconds, side_by_side, study_of, table, timed, verdict
from support.world import World, own_sums, paillier_key

import veilfit
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import make_submission


def encrypting():
    """Encrypting a contribution of 10 predictors"""
    public = phe.PaillierPublicKey(paillier_key(3072).public.n)
    works = [lambda: [public.encrypt(10**30 + value) for value in range(78)]]
    with scratch() as folder:
        world = World(folder)
        for declared in (False, True):
            study = world.draw_up(study_of(10, declared))
            sums = own_sums(world.check(study, numbers(1000)))
            works.append(functools.partial(make_submission, study, world.owners[0].identity, 1, NO_INPUT, sums))
        plain, *ours = side_by_side(*works)
    cpu = []
    for work in works:
        started = time.process_time()
        work()
        cpu.append(time.process_time() - started)
    if not importlib.util.find_spec("heu"):
        raise FileNotFoundError("SecretFlow HEU is not installed; it needs Python 3.11")
    heu = float(np.median([float(run(sys.executable, PEERS / "heu_encrypt.py", 78)) for _ in range(3)]))
    rows = [
        [
            label,
            timed(wall),
            f"{plain / wall:.1f}× ({cpu[0] / used:.1f}× in CPU time)",
            verdict(plain / wall >= target, f"{target}×"),
            f"{heu / wall:.1f}×",
            verdict(heu / wall >= 2, "2×"),
        ]
        for label, wall, used, target in zip(("Undeclared", "Declared"), ours, cpu[1:], (8, 25), strict=True)
    ]
    return [
        f"78 sums at 3072 bits. phe with one ciphertext for each sum takes {timed(plain)}, and SecretFlow HEU with its "
        f"key load {timed(heu)}. veilfit's time includes packing, pads and the signature, and uses every core.",
        table(["", "veilfit", "Faster than phe", "Target", "Faster than HEU", "Target"], rows),
    ]


def write_rows(path, millions):
    with path.open("wb") as file:
        for seed in range(millions):
            pl.DataFrame(dict(numbers(1_000_000, seed=seed))).write_csv(file, include_header=not seed)


def float_gram(path):
    rows = pl.read_csv(path).with_columns(one=1.0).to_numpy()
    return rows.T @ rows


def reading():
    """Reading and summing"""
    with scratch() as folder:
        world, path, large = World(folder), folder / "2m.csv", folder / "20m.csv"
        study = world.draw_up(study_of(10))
        (folder / "study.json").write_text(study.to_json())
        write_rows(path, 2)
        check = ["veilfit", "check", folder / "study.json", "--home", world.owners[0].path]
        pooled = [sys.executable, PEERS / "pooled_statsmodels.py", path]
        ours, theirs = side_by_side(lambda: run(*check, path), lambda: run(*pooled))
        best = [
            min(seconds(functools.partial(run, *command)) for _ in range(7)) for command in ([*check, path], pooled)
        ]
        memory = [peak_megabytes(*check, path), peak_megabytes(*pooled)]
        works = [lambda: veilfit.site_sums(study, path), lambda: world.check(study, path), lambda: float_gram(path)]
        exact, checked, inexact = side_by_side(*works, repeats=15)
        write_rows(large, 20)
        (longer,) = side_by_side(lambda: run(*check, large), repeats=1)
        memory.append(peak_megabytes(*check, large))
    usage, bare = side_by_side(lambda: run("veilfit", "--help"), lambda: run(sys.executable, "-c", "pass"), repeats=9)
    rows = [
        [
            "The `veilfit check` process, 2M rows",
            f"{timed(ours)}, {memory[0]:.0f} MB",
            f"pandas and statsmodels: {timed(theirs)}, {memory[1]:,.0f} MB",
            f"{theirs / ours:.1f}× faster",
            verdict(theirs / ours >= 2, "2×") + "; " + verdict(theirs / ours >= 4, "the aim of 4×"),
        ],
        [
            "The same, the fastest of seven runs in a row",
            timed(best[0]),
            timed(best[1]),
            f"{best[1] / best[0]:.1f}× faster",
            verdict(best[1] / best[0] >= 2, "2×"),
        ],
        [
            "Exact sums through the API, `site_sums`",
            timed(exact),
            f"polars and float64 XᵀX: {timed(inexact)}",
            f"{exact / inexact:.2f}× as long",
            verdict(exact / inexact <= 1.5, "1.5×"),
        ],
        ["With every privacy rule too, `check`", timed(checked), "The same", f"{checked / inexact:.2f}× as long", ""],
        [
            "`veilfit check`, 20M rows",
            f"{timed(longer)}, {memory[2]:.0f} MB",
            "2M rows",
            f"{longer / ours:.1f}× as long",
            verdict(longer / ours <= 10 and memory[2] < 500, "linear, under 500 MB"),
        ],
        [
            "`veilfit --help`",
            timed(usage),
            f"`python -c pass`: {timed(bare)}",
            f"{timed(usage - bare)} more",
            verdict(usage - bare < 0.2, "0.2 s"),
        ],
    ]
    return [
        "A CSV of 11 normal columns with 4 decimals, in the page cache. `check` applies every privacy rule. "
        "Much of the peer's time goes on getting its memory, which varies from run to run, so its best is shown too.",
        table(["", "veilfit", "Beside", "Ratio", "Target"], rows),
    ]


def inputs():
    """Other inputs"""
    rows = []
    with scratch() as folder:
        world, counter = World(folder), itertools.count()

        def measure(label, settings, frame, write, suffix=".csv"):
            study, sizes = world.draw_up(settings), (1000, len(frame))
            (folder / "study.json").write_text(study.to_json())
            found = []
            for size in sizes:
                path = folder / f"{next(counter)}{suffix}"
                write(frame[:size], path)
                command = ["veilfit", "check", folder / "study.json", path, "--home", world.owners[0].path]
                works = [functools.partial(world.check, study, path), functools.partial(run, *command)]
                found += map(timed, side_by_side(*works, repeats=1))
            rows.append([label, *found[:2], f"{sizes[1]:,}", *found[2:]])

        def csv(**options):
            return lambda frame, path: pl.DataFrame({name: each.to_numpy() for name, each in frame.items()}).write_csv(
                path, **options
            )

        plain, ten = numbers(1_000_000, seed=5), study_of(10)
        levels = np.array(["north", "south", "east", "west"])
        coded = plain.assign(**{f"x{i}": levels[plain[f"x{i}"].abs().astype(int) % 4] for i in range(5)})
        logs = {"main": {"formula": "y ~ " + " + ".join(f"log(x{i})" for i in range(10))}}
        measure("CSV", ten, plain, csv())
        measure("Declared ranges and decimals", study_of(10, declared=True), plain, csv())
        measure("Semicolons and decimal commas", ten, plain, csv(separator=";", decimal_comma=True))
        measure("Every cell quoted", ten, plain, csv(quote_style="always"))
        measure(
            "5% of cells NA",
            ten,
            plain.mask(numbers(len(plain), seed=6) > 247),
            lambda frame, path: frame.to_csv(path, na_rep="NA"),
        )
        measure("Notes with line breaks", ten, plain.assign(note="a,\nb"), csv())
        measure(
            "Five categories",
            study_of(10, columns={f"x{i}": {"levels": levels.tolist()} for i in range(5)}),
            coded,
            csv(),
        )
        measure("Logarithms", study_of(10, models=logs), (plain.abs() + 1).round(4), csv())
        measure("Full-precision floats", ten, numbers(1_000_000, decimals=None), csv())
        measure(
            "gzip",
            ten,
            plain,
            lambda frame, path: frame.to_csv(path, compression={"method": "gzip", "compresslevel": 1}),
            ".csv.gz",
        )
        measure("Parquet", ten, plain, lambda frame, path: pl.DataFrame(dict(frame)).write_parquet(path), ".parquet")
        measure("Excel", ten, plain[:100_000], lambda frame, path: frame.to_excel(path, index=False), ".xlsx")
        measure("SPSS", ten, plain, pyreadstat.write_sav, ".sav")
        measure("Stata", ten, plain, pyreadstat.write_dta, ".dta")
        measure("SAS transport", ten, plain, pyreadstat.write_xport, ".xpt")
        measure("100 predictors", study_of(100, declared=True), numbers(200_000, 100), csv())
    return [
        "`check` with 10 predictors unless stated, one run after a warm-up.",
        table(["Input", "API, 1,000 rows", "CLI, 1,000 rows", "Large", "API, large", "CLI, large"], rows),
    ]
