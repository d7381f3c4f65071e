"""A made-up registry of admissions, and a study for each feature."""

import numpy as np
import pandas as pd
from support.world import described

COLUMNS = {
    "sex": {"levels": ["f", "m"]},
    "arm": {"levels": ["usual", "new"]},
    "ward": {"levels": ["medical", "surgical", "cardiac", "renal"]},
    "grade": {"levels": ["mild", "moderate", "severe", "critical"]},
    "bmi": {"derive": "weight / (height / 100)^2"},
    "admitted": {"date": True},
    "ended": {"date": True},
    "days": {"derive": "ended - admitted"},
}
TERMS = "arm + age + sex + ward + log(creat)"
SURVIVAL = f"Surv(days, died) ~ {TERMS}"


def admissions(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.choice(COLUMNS[name]["levels"], rows) for name in ("sex", "arm", "ward")})
    person = rng.integers(0, rows // 3, rows)
    frame["patient"] = [f"P{seed}-{number:07d}" for number in person.tolist()]
    frame["age"] = rng.normal(62, 15, rows).clip(10, 99).astype(int)
    frame["height"], frame["weight"] = rng.normal(170, 9, rows).round(), rng.normal(78, 12, rows).round(1)
    creat, years = rng.lognormal(0, 0.35, rows).round(2), rng.uniform(0.5, 4, rows).round(2)
    eta = (frame.age - 62) / 30 - 0.4 * (frame.arm == "new") + np.log(creat) + rng.normal(0, 0.5, rows)[person]
    admitted = np.datetime64("2020-01-01") + rng.integers(0, 1400, rows)
    survived, followed = rng.exponential(1500 * np.exp(-eta)), rng.uniform(100, 1500, rows)
    return frame.assign(
        creat=np.where(rng.random(rows) < 0.04, np.nan, creat),
        years=years,
        admitted=np.datetime_as_string(admitted),
        ended=np.datetime_as_string(admitted + np.ceil(np.minimum(survived, followed)).astype(int)),
        died=(survived < followed).astype(int),
        visits=rng.poisson(years * np.exp(eta / 2) * rng.gamma(3, 1 / 3, rows)),
        stay=rng.gamma(5, np.exp(eta / 4) * 1.5).round(1) + 0.1,
        grade=np.array(COLUMNS["grade"]["levels"])[np.searchsorted([-0.5, 0.8, 2], eta + rng.logistic(size=rows))],
        sampled=rng.uniform(1, 5, rows).round(2),
    )


def study(formula=None, family="gaussian", keys=None, **settings):
    models = {"main": {"formula": formula, "family": family} | (keys or {})} if formula else {}
    settings = described(models=models | settings.pop("models", {}), key_bits=3072, **settings)
    text = repr(settings) + " admitted ended" * ("days" in repr(settings))
    return settings | {"columns": {name: column for name, column in COLUMNS.items() if name in text}}


FEATURES = {
    "Linear, with the screen": study(f"stay ~ {TERMS}", screen=True),
    "Logistic": study(f"died ~ {TERMS}", "binomial"),
    "Logistic, site effects": study(f"died ~ {TERMS}", "binomial", site_effects=True),
    "A paper: eligibility, a spline, crude fits, a subset": study(
        "died ~ arm * sex + rcs(age, c(40, 55, 70, 85)) + bmi + ward",
        "binomial",
        {"crude": True},
        models={"stay": {"formula": "log(stay) ~ arm + age + log(creat)", "subset": ["age >= 65"]}},
        eligible=["age >= 18"],
        describe=["years"],
        table_by="arm",
    ),
    "Poisson, clusters": study(f"visits ~ {TERMS} + offset(log(years))", "poisson", {"cluster": "patient"}),
    "Negative binomial": study(f"visits ~ {TERMS} + offset(log(years))", "negbin"),
    "Gamma, weights": study(f"stay ~ {TERMS}", "gamma", {"weights": "sampled"}),
    "Ordinal": study(f"grade ~ {TERMS}", "ordinal"),
    "Heterogeneity": study(f"died ~ {TERMS}", "binomial", {"heterogeneity": ["arm"]}),
    "Linear mixed": study(f"stay ~ {TERMS} + (1 | patient)"),
    "Logistic mixed": study(f"died ~ {TERMS} + (1 | patient)", "binomial"),
    "Cox within sites": study(SURVIVAL, "cox", site_effects=True),
    "Cox pooled, strata": study("Surv(days, died) ~ arm + age + log(creat) + strata(ward)", "cox"),
    "Curves": study(curves={"arm": {"formula": "Surv(days, died) ~ arm"}}),
}
