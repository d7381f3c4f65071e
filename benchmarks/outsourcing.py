"""Outsourcing, beside fitting locally."""

import functools
import json
import time

import numpy as np
import pandas as pd
from accuracy import RNS_PAPER, auc, logistic_set
from measure import peak_megabytes, reference, scratch, side_by_side, table, timed, verdict
from support.clinic import pooled_fit

from veilfit import outsource
from veilfit.outsource import mask

# Table 2 of Chen et al.: rows, columns and the client's speed-up.
MASK_PAPER = [
    (50, 30, 28.5),
    (100, 60, 6.6),
    (200, 120, 15.1),
    (400, 240, 13.3),
    (768, 10, 26.9),
    (800, 480, 8.5),
    (1600, 1000, 17.3),
    (4000, 3000, 32.5),
]


def three_steps(frame, formula, family, *options):
    with scratch() as folder:
        job, home = folder / "job", folder / "home"
        frame.to_csv(folder / "rows.csv", index=False)
        (folder / "study.toml").write_text(
            f'title = "T"\n[models.main]\nformula = {json.dumps(formula)}\nfamily = "{family}"'
        )
        took, memory = [], []
        for step in (
            ["prepare", folder / "study.toml", folder / "rows.csv", "-o", job, *options],
            ["solve", job],
            ["finish", job],
        ):
            started = time.perf_counter()
            memory.append(peak_megabytes("veilfit", "outsource", *step, "--home", home))
            took.append(time.perf_counter() - started)
        size = sum(path.stat().st_size for path in job.rglob("*") if path.is_file()) / 1e6
        result = outsource.finish(job, home=home)
    (local,) = side_by_side(functools.partial(pooled_fit, formula, [frame], family), repeats=1)
    return (
        result,
        (sum(took), max(memory), size),
        [timed(took[0] + took[2]), timed(took[1]), f"{max(memory):.0f}", f"{size:.1f}", timed(local)],
    )


def outsourcing():
    """Outsourcing"""
    costs, linear, logistic = ["Client", "Worker", "Peak MB", "Job MB", "statsmodels"], [], []
    energy = pd.read_csv(reference("energy.csv"))
    for label, options in (
        ("ckks", []),
        *((f"mask {each}", ["--method", "mask", "--protocol", each, "--accept-leak"]) for each in (1, 2)),
    ):
        result, _, cost = three_steps(energy, "Y1 ~ X1 + X2 + X3 + X5 + X6 + X7 + X8", "gaussian", *options)
        linear.append([label, f"{result.distance:.0e}", *cost, verdict(result.distance <= 0.05, "0.05")])
    for name in RNS_PAPER:
        frame, formula = logistic_set(name)
        plain = auc(frame.y, pooled_fit(formula, [frame], "binomial").fittedvalues)
        for label, options, most in (
            ("ckks, degree 7", [], 0.02),
            ("ckks, degree 3", ["--degree", 3], 0.02),
            ("rns", ["--method", "rns"], 0.01),
        ):
            result, (took, memory, size), cost = three_steps(frame, formula, "binomial", *options)
            gap = auc(frame.y, result.fit.predict(frame).prediction) - plain
            target = verdict(abs(gap) <= most, most)
            if name == "uis" and label != "rns":
                target += "; " + verdict(took < 60 and memory < 4000 and size < 300, "60 s, 4 GB, 300 MB")
            logistic.append([name, label, f"{gap:+.4f}", f"{result.distance:.1f}", *cost, target])
    return [
        "Whole processes, one run each. The client's time is `prepare` and `finish`; for rns the worker's is all five "
        "channels on this machine. statsmodels is the same fit in memory. Distance is from the exact fit, in standard "
        "errors. The linear fit is of the UCI energy efficiency data (Tsanas and Xifara), unscaled.",
        table(["Method", "Distance", *costs, "Target"], linear),
        "Logistic fits, with the AUC on the training rows less that of the exact fit. Published CKKS training on uis "
        "takes 3.5 minutes, on other hardware.",
        table(["Set", "Method", "AUC gap", "Distance", *costs, "Target"], logistic),
    ]


def masking():
    """Masking beside its paper"""
    rows, rng = [], np.random.default_rng(0)
    for height, width, published in MASK_PAPER:
        x, y = rng.normal(size=(height, width)), rng.normal(size=height)

        def local(x=x, y=y):
            return np.linalg.inv(x.T @ x) @ (x.T @ y)

        def client(protocol, x=x, y=y, answer=np.ones(width)):  # noqa: B008
            return y - x @ (mask.masked(x, y, protocol)[2] * answer)

        def sound_check(x=x, y=y):
            gradient = x.T @ y
            return gradient @ np.linalg.solve(x.T @ x, gradient)

        alone, first, second, check = side_by_side(
            local, functools.partial(client, 1), functools.partial(client, 2), sound_check, repeats=3
        )
        ratios = [alone / second, alone / first, check / (second + check)]
        rows.append(
            [
                f"{height} × {width}",
                f"{alone * 1000:,.2f} ms",
                f"{published}×",
                *(f"{each:.2g}×" if each < 10 else f"{each:.0f}×" for each in ratios),
            ]
        )
    return [
        "The client's speed-up over computing (XᵀX)⁻¹Xᵀy itself, counted as Chen et al. count it: masking, unmasking "
        "and the residuals, on arrays in memory. The check that `finish` makes, of the gradient scaled by "
        "the curvature, costs as much as solving the normal equations, so the last column is against that faster local "
        "method. Below 1×, outsourcing is slower.",
        table(["Size", "Local", "The paper", "Protocol 2", "Protocol 1", "Protocol 2 with a sound check"], rows),
    ]
