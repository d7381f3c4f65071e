"""Correct digits, and logistic regression on the sets that the encrypted-training papers use."""

import json
import math
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import statsmodels.api as sm
from measure import chain, reference, seconds, table, timed, verdict
from scipy import stats
from support.clinic import pooled_fit
from support.world import described, split

import veilfit

# Table 5 of Cortés-Mendoza et al., the LR-RNS columns: AUC and accuracy.
RNS_PAPER = {
    "lbw": (0.7585, 0.7298),
    "mi": (0.9407, 0.8866),
    "nhanes3": (0.9016, 0.8541),
    "pcs": (0.7560, 0.6934),
    "pima": (0.8574, 0.7740),
    "uis": (0.6343, 0.7478),
}


def digits(found, expected):
    errors = (abs(Fraction(a) - Fraction(b)) / (abs(Fraction(b)) or 1) for a, b in zip(found, expected, strict=True))
    return max(0, -math.log10(max(*errors, 1e-15)))


def auc(outcomes, scores):
    events, others = scores[outcomes == 1], scores[outcomes == 0]
    return stats.mannwhitneyu(events, others).statistic / len(events) / len(others)


def logistic_set(name, left_out=("x12", "x13", "x14")):
    frame = pd.read_csv(reference(f"logistic/{name}.csv"))
    return frame, "y ~ " + " + ".join(each for each in frame.columns[:-1] if name != "nhanes3" or each not in left_out)


def nist():
    """Accuracy on NIST's linear sets"""
    rows = []
    with chain() as make:
        rpc = make().rpc
        for name, certified in json.loads(reference("nist/certified.json").read_text()).items():
            frame = pd.read_csv(reference(f"nist/{name}.csv"), dtype=str)
            fit = veilfit.rehearse(described(certified["formula"], key_bits=3072, exact=True), split(frame), rpc=rpc)[
                "main"
            ]
            frame = frame.map(float)
            x = frame.drop(columns="y").to_numpy()
            x = x ** np.arange(1, certified["degree"] + 1) if x.shape[1] == 1 else x
            model = sm.OLS(frame.y, sm.add_constant(x) if certified["intercept"] else x)
            with warnings.catch_warnings(action="ignore"):
                peers = [digits(model.fit(method=each).params, certified["estimates"]) for each in ("pinv", "qr")]
            ours = [digits(fit.params, certified["estimates"]), digits(fit.bse, certified["standard_deviations"])]
            rows.append([name, *(f"{each:.1f}" for each in ours + peers)])
    return [
        "Correct digits of the worst coefficient, against the certified values, which have 15. "
        "With `exact = true`, each set is split over "
        "three owners and sent through the contract; statsmodels gets the pooled rows.",
        table(["Set", "veilfit", "Its standard errors", "statsmodels", "statsmodels, QR"], rows),
    ]


def logistic():
    """Logistic regression"""
    exact, folds = [], []
    with chain() as make:
        rpc = make().rpc
        for name, published in RNS_PAPER.items():
            (frame, formula), found = logistic_set(name), []
            settings = described(formula, "binomial", key_bits=3072, exact=True)
            took = seconds(lambda: found.append(veilfit.rehearse(settings, split(frame, 4), rpc=rpc)))  # noqa: B023
            fit, pooled = found[0]["main"], pooled_fit(formula, [frame], "binomial")
            agreement = [f"{digits(*pair):.1f}" for pair in ((fit.params, pooled.params), (fit.bse, pooled.bse))]
            target = verdict(took < 20, "20 s") if name == "nhanes3" else ""
            exact.append(
                [
                    name,
                    f"{len(frame):,}",
                    found[0].rounds,
                    *agreement,
                    f"{max(found[0].gas['submit']):,}",
                    timed(took),
                    target,
                ]
            )

            frame, formula = logistic_set(name, ("x4", "x12", "x13", "x14"))
            scores = []
            for fold in range(5):
                held, rest = frame[frame.index % 5 == fold], frame[frame.index % 5 != fold]
                fit = veilfit.rehearse(described(formula, "binomial", exact=True), split(rest, 4), rpc=rpc)["main"]
                chances = fit.predict(held).prediction
                scores.append([auc(held.y, chances), ((chances >= 0.5) == held.y).mean()])
            folds.append([name, *(f"{each:.4f}" for each in (*np.mean(scores, axis=0), *published))])
    return [
        "Four owners on Anvil at 3072 bits and `exact = true`, with all parties on one machine, "
        "from deployment to the fit. Digits are "
        "those that agree with pooled statsmodels. nhanes3 is without x12 to x14: as given it is rank-deficient and "
        "separated, and is reported so. Published CKKS training on it takes 7.3 minutes, on other hardware.",
        table(
            ["Set", "Rows", "Rounds", "Digits, estimates", "Digits, errors", "Gas per owner", "Time", "Target"], exact
        ),
        "Five-fold cross-validation of such fits, with row i in fold i mod 5, beside Table 5 of Cortés-Mendoza "
        "et al. **The folds differ**: the paper's are random, and on the small sets that matters more than the method. "
        "nhanes3 is also without x4 here, which separates one fold.",
        table(["Set", "AUC", "Accuracy", "RNS paper, AUC", "RNS paper, accuracy"], folds),
    ]
