"""What a study of several rounds costs, beside the first release and beside R."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from accuracy import RNS_PAPER, logistic_set
from build_artifact import ROOT
from measure import PEERS, chain, run, scratch, seconds, side_by_side, table, timed, verdict
from safeguards import in_the_clear
from support.clinic import pooled_fit
from support.multisite import REAL_STUDIES, RealStudy
from support.r_cases import CASES, LUNG_BREAKS, SEIZURES, answer, epil, lung
from support.world import MemoryChannel, World, described, split

from veilfit.owner.session import Done, advance

BASELINE = "5f04d87"
TERMS = " + ".join(f"x{position}" for position in range(10))


def written(folder, frames):
    paths = [folder / f"{position}.csv" for position in range(len(frames))]
    for frame, path in zip(frames, paths, strict=True):
        frame.to_csv(path, index=False)
    return paths


def beside_the_baseline(folder, script, *arguments):
    """What a script prints with the first release, and with this one."""
    if not (folder / "src").exists():
        archive = subprocess.run(["git", "archive", BASELINE, "src"], cwd=ROOT, capture_output=True, check=False)
        if archive.returncode:
            raise FileNotFoundError(f"commit {BASELINE} is not in this clone")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    command = [sys.executable, PEERS / script, *arguments]
    return [
        json.loads(
            subprocess.run(
                command, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, check=True
            ).stdout
        )
        for source in (folder / "src", ROOT / "src")
    ]


def irls_iterations(formula, frame, family):
    """By R's start and its rule for stopping."""
    model = pooled_fit(formula, [frame], family).model
    start = model.family.starting_mu(model.endog) if family == "binomial" else model.endog + 0.1
    model.family.starting_mu = lambda _: start
    return model.fit(atol=0, rtol=1e-8).fit_history["iteration"]


def compared_studies():
    """Each with its sites, and the iterations that `glm` takes on the pooled rows."""
    for name in RNS_PAPER:
        frame, formula = logistic_set(name)
        yield name, described(formula, "binomial"), split(frame, 4), irls_iterations(formula, frame, "binomial")
    poisson = RealStudy(epil(), SEIZURES, "poisson", {"trt": {"levels": ["placebo", "progabide"]}})
    for name, real in [*((name, REAL_STUDIES[name]()) for name in ("heart", "indo_rct", "lung")), ("epil", poisson)]:
        iterations = irls_iterations(real.formula, real.coded(real.complete), real.family)
        yield name, described(real.formula, real.family, columns=real.columns), real.sites, iterations


def study_costs():
    """What a study costs"""
    rows, ratios = [], {}
    with scratch() as folder:
        for name, settings, sites, iterations in compared_studies():
            arguments = json.dumps(settings | {"key_bits": 3072}), *written(folder, sites)
            # A node slows as its chain grows, so each study gets a new one.
            with chain() as make:
                runs = [beside_the_baseline(folder, "whole_study.py", make().rpc, *arguments) for _ in range(3)]
            old, new = (sorted(own, key=lambda run: run["seconds"])[1] for own in zip(*runs, strict=True))
            ratios[name], speed = old["gas"] / new["gas"], old["seconds"] / new["seconds"]
            rows.append(
                [
                    name,
                    len(sites),
                    f"{new['rounds']} ({old['rounds']}; {iterations + 1})",
                    f"{new['gas']:,} ({old['gas']:,})",
                    f"{ratios[name]:.2f}×",
                    f"{timed(new['seconds'])} ({timed(old['seconds'])})",
                    f"{speed:.1f}×" + (f"; {verdict(speed >= 3, '3×')}" if name == "nhanes3" else ""),
                ]
            )
    with scratch() as folder, chain() as make:
        rpc = make().rpc
        rng = np.random.default_rng(0)
        wide = pd.DataFrame(rng.normal(size=(6000, 50)).round(3)).add_prefix("x")
        formula, wide["y"] = "y ~ " + " + ".join(wide), rng.binomial(1, 1 / (1 + np.exp(-wide.sum(axis=1) / 8)))
        paths = written(folder, split(wide))
        runs = [beside_the_baseline(folder, "owners_round.py", rpc, formula, *paths) for _ in range(3)]
        old, new = (np.array(sorted(own, key=statistics.mean)[1]) for own in zip(*runs, strict=True))
    before, after, short = old.mean(), new.mean(), [name for name, ratio in ratios.items() if ratio < 2]
    return [
        "On Anvil at 3072 bits with default settings and all parties on one machine, from deployment to the fit. In "
        f"brackets is the first release, commit {BASELINE}, which had no screen; for rounds, also the iterations of "
        "`glm`'s method plus a screen, which is what DataSHIELD needs. epil is Poisson and the rest are logistic. "
        "nhanes3 is without x12 to x14, which separate it.",
        table(["Set", "Sites", "Rounds", "Gas per owner", "Less gas", "Time", "Faster"], rows),
        f"Gas is {statistics.median(ratios.values()):.1f}× less at the median "
        f"({verdict(not short, '2× on every set')}{' on ' + ' and '.join(short) if short else ''}). "
        "A round costs at least one transaction and one ciphertext, so a model of few terms gains least.",
        f"With 50 predictors and 2,000 rows, an offline owner's `submit` through the API takes {timed(after)} for the "
        f"mean round, against {timed(before)}: {before / after:.1f}× faster ({verdict(before / after >= 5, '5×')}). "
        f"Its slowest round takes {timed(new.max())} against {timed(old.max())}, and all its rounds {timed(new.sum())} "
        f"against {timed(old.sum())}.",
    ]


def other_rounds():
    """Survival, counts and mixed models"""
    labels = {
        "poisson clustered": "epil, Poisson with clusters",
        "lung within": "lung, Cox within sites",
        "lung pooled": "lung, Cox pooled",
        "colon within": "colon, Cox within sites",
        "colon pooled": "colon, Cox pooled",
        "pbc within": "pbc, Cox within sites",
        "pbc pooled": "pbc, Cox pooled",
        "negbin": "epil, negative binomial",
        "linear mixed": "Exam, linear mixed",
        "logistic mixed": "Contraception, logistic mixed",
        "poisson mixed": "epil, Poisson mixed",
    }
    studies = {label: (CASES[name].settings(), CASES[name].sites, answer(name)) for name, label in labels.items()}
    rows, plain = [], []
    with scratch() as folder:
        for position, (label, (settings, sites, expected)) in enumerate(studies.items()):
            world = World(folder / str(position), owners=len(sites))
            study = world.draw_up(settings)
            reviews = [world.check(study, own, index) for index, own in enumerate(sites)]
            states = [in_the_clear(reviews) for _ in range(10)]
            fits = [state.outcomes()[0].estimates["main"] for state in states]
            moved = [abs((fit.values - expected["estimates"]) / expected["errors"]).max() for fit in fits]
            errors = [abs(np.sqrt(fit.covariance.diagonal()) / expected["errors"] - 1).max() for fit in fits]
            cells = [f"{np.median(moved):.3f}, {max(moved):.3f}", f"{max(errors):.1%}", ""]
            if fits[0].random_effect:
                cells[2] = f"{max(abs(fit.random_effect.sd / expected['sd'][0] - 1) for fit in fits):.1%}"
            rounds = max(state.round for state in states)
            if "mixed" not in label and "negative" not in label:
                plain.append(rounds)
            rows.append([label, len(sites), rounds, *cells])
    return [
        "Default rules and no waiver, over ten draws of the owners' secrets, with the owners' own code but no "
        "encryption. "
        "Rounds are the most of any draw, the screen included. Distances are of the worst term from R on the "
        "pooled rows "
        "(`tests/references/answers.R`), in R's standard errors; a pooled Cox model is beside `coxph`.",
        table(["Study", "Sites", "Rounds", "Estimate: median, worst", "Error, worst", "Random SD, worst"], rows),
        f"The Poisson and Cox studies take {statistics.median(plain):g} rounds at the median and {max(plain)} at "
        f"most ({verdict(max(plain) <= 5 and statistics.median(plain) <= 4, '4 and 5')}).",
    ]


def many_rows(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 10)).round(3)).add_prefix("x")
    eta, groups = frame.sum(axis=1) / 5, rng.integers(0, rows // 10, rows)
    chances = 1 / (1 + np.exp(-eta - 0.7 * rng.normal(size=rows // 10)[groups]))
    return frame.assign(g=groups, y=rng.binomial(1, chances), t=rng.exponential(300 * np.exp(-eta)).round(2))


def large_sites():
    """A site with a million rows"""
    if not shutil.which("Rscript"):
        raise FileNotFoundError("R, with survival and lme4, is not installed")
    sites = [many_rows(1_000_000, 0), many_rows(1000, 1), many_rows(1000, 2)]
    with scratch() as folder, warnings.catch_warnings(action="ignore"):
        cox, mixed = map(float, run("Rscript", PEERS / "one_iteration.R", *written(folder, sites[:1])).split())
        glm = sm.GLM(sites[0].y, sm.add_constant(sites[0].iloc[:, :10]), sm.families.Binomial())
        one, three = side_by_side(lambda: glm.fit(maxiter=1), lambda: glm.fit(maxiter=3), repeats=3)
        logistic = (three - one) / 2
        studies = {
            "Logistic": (described(f"y ~ {TERMS}", "binomial"), "statsmodels' GLM", logistic),
            "Cox within sites": (described(f"Surv(t, y) ~ {TERMS}", "cox", site_effects=True), "`coxph.fit`", cox),
            "Cox pooled": (described(f"Surv(t, y) ~ {TERMS}", "cox"), "`coxph.fit`", cox),
            "Logistic mixed": (described(f"y ~ {TERMS} + (1 | g)", "binomial"), "one deviance of `glmer`", mixed),
        }
        world, rows = World(folder), []
        for label, (settings, peer, theirs) in studies.items():
            study, runs = world.draw_up(settings), [[], [], []]
            for times in runs:
                in_the_clear([world.check(study, own, index) for index, own in enumerate(sites)], times=times)
            times = sorted(runs, key=sum)[1]
            step = statistics.mean(times[3:])
            ratio = f"{theirs / step:.1f}×; {verdict(theirs / step >= 2, '2×')}"
            rows.append([label, *map(timed, (*times[:3], step)), f"{peer}: {timed(theirs)}", ratio])
    return [
        "Ten predictors, and for the mixed model 100,000 patients. Times are for computing a round's sums, before "
        "encryption. The first step also prepares the columns; the ratio is for the mean of the later ones. The peers' "
        "times are for one iteration on the same rows, and `glmer` needs many deviances for one.",
        table(["Model", "Screen", "Sums", "First step", "Later steps", "Beside", "Faster"], rows),
    ]


def many_owners():
    """A logistic study of many owners"""
    rows = []
    with scratch() as folder:
        for owners in (10, 100):
            world = World(folder / str(owners), owners=owners)
            study, started = (
                world.draw_up(described("y ~ x0 + x1 + x2", "binomial", key_bits=3072)),
                time.perf_counter(),
            )
            sessions, channel = world.sessions(study, split(many_rows(50 * owners, 3), owners)), MemoryChannel(owners)
            while {isinstance(advance(session, channel), Done) for session in sessions} != {True}:
                pass
            disk = sum(path.stat().st_size for path in world.owners[0].path.iterdir())
            rows.append([owners, len(channel.rounds), (time.perf_counter() - started) / owners, disk / 1e3])
    (*_, few_seconds, few_disk), (*_, seconds_each, disk) = rows
    is_linear = max(seconds_each / few_seconds, disk / few_disk) <= 10
    return [
        "Each owner has 50 rows and checks every other's submissions, with no chain in between.",
        table(
            ["Owners", "Rounds", "Each owner's time", "Its home"],
            [[*row[:2], timed(row[2]), f"{row[3]:,.0f} kB"] for row in rows],
        ),
        f"Ten times the owners cost each {seconds_each / few_seconds:.1f}× the time and {disk / few_disk:.1f}× "
        f"the disk "
        f"({verdict(is_linear, 'at most linear')}).",
    ]


def curves():
    """Curves, beside MPyC"""
    with scratch() as folder:
        (folder / "curves.toml").write_text(
            f'title = "Lung"\ncolumns.sex.levels = ["m", "f"]\ncurves.sex.formula = "Surv(time, died) ~ sex"\n'
            f"curves.sex.breaks = {LUNG_BREAKS}\n"
        )
        command = ["veilfit", "rehearse", folder / "curves.toml", *written(folder, split(lung()))]
        own_node = statistics.median(seconds(lambda: run(*command)) for _ in range(3))
        with chain() as make:
            rpc = make().rpc
            anvil = statistics.median(seconds(lambda: run(*command, "--rpc", rpc)) for _ in range(3))
    return [
        f"The whole `veilfit rehearse` process for curves and a log-rank test on lung, with three owners, takes "
        f"{timed(anvil)} on a running Anvil, and {timed(own_node)} if it starts Ganache. MPyC's demo, which uses every "
        "time point and so gives the exact curve, took 20 s on a machine like this; this run does not measure "
        "it again.",
    ]
