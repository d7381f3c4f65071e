import json
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, special, stats
from support import reference_data
from support.clinic import COLUMNS, by_our_names, hospitals, pooled_fit
from support.world import described

import veilfit
from veilfit import FitError, HomeError, PrivacyError, StudyError, outsource
from veilfit.outsource import job as jobs
from veilfit.outsource import rns, sigmoid
from veilfit.outsource.seal import Scheme

ROWS = pd.concat(hospitals(), ignore_index=True)
LINEAR = described("stay ~ age + I(age^2) + arm + sex", columns=COLUMNS)
LOGISTIC = described("died ~ age + sex", "binomial", columns={"sex": COLUMNS["sex"]})
SETS = ["lbw", "mi", "nhanes3", "pcs", "pima", "uis"]


def mask(protocol):
    return {"method": "mask", "protocol": protocol, "accept_leak": True}


@pytest.fixture
def solved(tmp_path):
    def run(settings, data=ROWS, name="job", **options):
        outsource.solve(job := outsource.prepare(settings, data, tmp_path / name, **options))
        return job

    return run


def auc(outcomes, scores):
    return (
        stats.mannwhitneyu(scores[outcomes == 1], scores[outcomes == 0]).statistic
        / outcomes.sum()
        / (1 - outcomes).sum()
    )


def auc_gap(result, frame, formula, outcome="y"):
    plain = auc(frame[outcome], pooled_fit(formula, [frame], "binomial").fittedvalues)
    return abs(plain - auc(frame[outcome], result.fit.predict(frame).prediction))


def logistic_set(name):
    frame = pd.read_csv(reference_data(f"logistic/{name}.csv"))
    return frame, "y ~ " + "+".join(each for each in frame.columns[:-1] if each not in ("x12", "x13", "x14"))


@pytest.mark.parametrize("options", [{}, mask(1), mask(2)])
def test_a_linear_fit_equals_least_squares(solved, options):
    result, reference = (
        outsource.finish(solved(LINEAR, **options)),
        pooled_fit(LINEAR["models"]["main"]["formula"], [ROWS]),
    )
    errors = (result.fit.params - by_our_names(reference.params)) / by_our_names(reference.bse)
    assert (errors.abs().max(skipna=False), result.is_approximate) == (pytest.approx(0, abs=1e-5), False)
    assert dict(result.fit.bse) == pytest.approx(dict(by_our_names(reference.bse)))


@pytest.mark.parametrize("name", ["Longley", "Pontius", "Filip", "Wampler1"])
def test_ckks_on_unscaled_and_ill_conditioned_data(solved, name):
    certified = json.loads(reference_data("nist/certified.json").read_text())[name]
    fit = outsource.finish(solved(described(certified["formula"]), reference_data(f"nist/{name}.csv"))).fit
    allowed = np.maximum(0.05 * np.array(certified["standard_deviations"], float), 1e-3 * (name == "Wampler1"))
    assert (abs(fit.params - np.array(certified["estimates"], float)) <= allowed).all()


def test_more_rows_than_slots_and_an_aliased_column(solved):
    frame = pd.concat(hospitals(rows=3000)).assign(twice=lambda each: 2 * each.age)
    fit = outsource.finish(solved(described("stay ~ age + twice"), frame)).fit
    assert (fit.aliased, fit.params["age"]) == (
        ("twice",),
        pytest.approx(pooled_fit("stay ~ age", [frame]).params["age"]),
    )


@pytest.mark.parametrize("degree", [3, 7])
def test_the_polynomial_is_the_least_squares_sigmoid(degree):
    polynomial, (leading, shift, quadratic) = sigmoid.odd_polynomial(degree), sigmoid.factors(degree)
    for power in range(degree + 1):
        moment = integrate.quad(lambda u, k=power: (2 * special.expit(8 * u) - 1 - polynomial(u)) * u**k, -1, 1)[0]
        assert moment == pytest.approx(0, abs=1e-10)
    u = np.linspace(-1, 1, 9)
    rest = (u**2 + quadratic[0]) ** 2 + quadratic[1] if quadratic else 1
    assert leading * u * (u**2 + shift) * rest == pytest.approx(polynomial(u))


@pytest.mark.parametrize("degree", [3, 7])
def test_logistic_regression_on_ciphertexts(solved, degree):
    result = outsource.finish(solved(LOGISTIC, degree=degree))
    assert auc_gap(result, ROWS, "died ~ age + sex", "died") < 0.02
    assert (result.to_dict()["approximate"], "is approximate" in result.summary()) == (True, True)


def test_an_approximate_fit_has_no_inference(tmp_path):
    job = outsource.prepare(LOGISTIC, ROWS, tmp_path / "job", method="rns")
    for channel in job.glob("channel-*"):
        outsource.solve(channel)
    result = outsource.finish(job)
    fit, model = result.fit, result.to_dict()["models"]["main"]
    assert set(model) == {"formula", "family", "status", "n", "coefficients", "aliased", "events", "brier", "auc"}
    assert {key for row in model["coefficients"] for key in row} == {"term", "estimate"}
    assert (list(fit.tidy()), list(fit.predict(ROWS))) == (["estimate"], ["prediction"])
    assert model["auc"] == pytest.approx(auc(ROWS.died, fit.predict(ROWS).prediction))
    for summary in (result.summary(), fit.summary()):
        assert [table.header for table in summary.tables if table.rows] == [["Term", "Approximate coefficient"]]
        assert "only to rank rows" in summary
    for name in ("bse", "tvalues", "pvalues", "conf_int", "cov_params", "joint_tests"):
        with pytest.raises(FitError, match="approximate"):
            getattr(fit, name)()


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("degree", [3, 7])
def test_the_descent_that_finish_holds_the_worker_to_ranks_well(name, degree):
    """`make bench` runs these on ciphertexts."""
    frame, formula = logistic_set(name)
    plain = pooled_fit(formula, [frame], "binomial")
    q = np.linalg.qr(plain.model.exog)[0]
    scores = q @ sigmoid.descend(sigmoid.signed_rows(q, frame.y.to_numpy()), degree)
    assert auc(frame.y, scores) == pytest.approx(auc(frame.y, plain.fittedvalues), abs=0.02)


@pytest.mark.parametrize("name", SETS)
def test_rns_ranks_within_a_hundredth(tmp_path, name):
    frame, formula = logistic_set(name)
    job = outsource.prepare(described(formula, "binomial"), frame, tmp_path / "job", method="rns")
    for channel in job.glob("channel-*"):
        outsource.solve(channel)
    assert auc_gap(outsource.finish(job), frame, formula) < 0.01


def test_a_ckks_job_holds_no_secret_and_its_answer_no_plaintext(solved, tmp_path):
    job = solved(LINEAR)
    assert {path.suffix for path in job.rglob("*.*")} == {".json", ".keys", ".ckks"}
    assert set(json.loads((job / "job.json").read_text())) == {
        "format",
        "version",
        "id",
        "method",
        "family",
        "rows",
        "columns",
    }
    scheme = Scheme(jobs.Manifest.of(job))
    for path in job.glob("*.*"):
        with pytest.raises(StudyError):
            scheme.load("SecretKey", job, path.name)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "nobody").rglob("*.json")} == {0o600}
    with pytest.raises(HomeError, match="did not prepare this job"):
        outsource.finish(job, home=tmp_path / "worker")


def test_a_passphrase_covers_the_jobs_secrets(solved, tmp_path):
    veilfit.init("Client", home=tmp_path / "client", passphrase="open sesame")
    job = solved(LINEAR, home=tmp_path / "client", **mask(2))
    with pytest.raises(HomeError, match="passphrase"):
        outsource.finish(job, home=tmp_path / "client")
    assert outsource.finish(job, home=veilfit.Home(tmp_path / "client", "open sesame")).fit.nobs == len(ROWS)


@pytest.mark.parametrize("settings", [LINEAR, LOGISTIC])
def test_a_tampered_ckks_answer_is_rejected(solved, settings):
    job = solved(settings)
    scheme, path = Scheme(jobs.Manifest.of(job)), job / "answer" / "coefficient-1.ckks"
    honest = scheme.load("Ciphertext", path.parent, path.name)
    # CKKS is malleable, so a worker can shift a coefficient without the key.
    scheme.plus_constant(honest, 0.1 if settings is LOGISTIC else 0.002).save(str(path))
    with pytest.raises(FitError, match="rejected"):
        outsource.finish(job)
    shutil.copy(job / "rows-0-1.ckks", path)
    with pytest.raises(FitError, match="rejected"):
        outsource.finish(job)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(StudyError, match="damaged"):
        outsource.finish(job)


def test_small_residuals_do_not_make_an_answer_right(solved):
    job = solved(described("stay ~ age"), **mask(2))
    path, reference = job / "answer" / "coefficients.f64", pooled_fit("stay ~ age", [ROWS])
    factors = 1 + 2 * reference.bse / reference.params * [-1, 1]
    jobs.write_floats(path, np.fromfile(path) * factors.to_numpy())
    wrong = ROWS.stay - reference.model.exog @ (reference.params * factors)
    assert wrong.std() < 1.01 * reference.resid.std()
    assert wrong.abs().max() < 1.05 * reference.resid.abs().max()
    with pytest.raises(FitError, match="rejected"):
        outsource.finish(job)


def test_another_jobs_answer_is_rejected(solved):
    first, second = solved(LINEAR, name="a", **mask(2)), solved(LINEAR, ROWS[:100], name="b", **mask(2))
    shutil.copytree(first, second, dirs_exist_ok=True)
    with pytest.raises(FitError, match="not the job that was prepared there"):
        outsource.finish(second)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("job.json", lambda path: path.write_text(path.read_text().replace('"rows": 480', '"rows": 100000000000'))),
        ("job.json", lambda path: path.write_text(path.read_text().replace("mask", "../../os"))),
        ("rows.f64", lambda path: path.write_bytes(path.read_bytes()[8:])),
        ("rows.f64", lambda path: path.write_bytes(struct.pack("<d", np.nan) + path.read_bytes()[8:])),
        ("rows.f64", lambda path: path.symlink_to(path.rename(path.with_name("elsewhere")))),
    ],
)
def test_a_worker_refuses_a_damaged_job(tmp_path, name, damage):
    job = outsource.prepare(LINEAR, ROWS, tmp_path / "job", **mask(1))
    damage(job / name)
    with pytest.raises(StudyError, match="damaged"):
        outsource.solve(job)
    assert not (job / "answer").exists()


def test_rns_names_and_corrects_one_wrong_worker_and_rejects_two(solved):
    job = solved(LOGISTIC, method="rns")
    honest = outsource.finish(job)
    assert honest.wrong_workers == []

    def spoil(channel):
        path = job / f"channel-{channel}" / "answer" / "gram.rns"
        content = bytearray(path.read_bytes())
        content[100] ^= 1
        path.write_bytes(content)

    for channel in range(1, 6):
        spoil(channel)
        result = outsource.finish(job)
        assert (result.wrong_workers, list(result.fit.params)) == ([f"channel-{channel}"], list(honest.fit.params))
        spoil(channel)
    shutil.rmtree(job / "channel-2" / "answer")
    assert outsource.finish(job).wrong_workers == ["channel-2"]
    spoil(4)
    with pytest.raises(FitError, match="more than one worker"):
        outsource.finish(job)


def test_one_rns_worker_sees_uniform_residues_whatever_the_data_and_two_see_everything(tmp_path):
    assert 12_345 % rns.modulus(1) == 12_345, "as published, a residue is the value"

    def view(frame, name, channel):
        job = tmp_path / name
        if not job.exists():
            outsource.prepare(described("died ~ age", "binomial"), frame, job, method="rns")
        return rns._numbers((job / f"channel-{channel}" / "rows.rns").read_bytes())

    for name, frame in (("real", ROWS), ("other", ROWS.assign(age=ROWS.index % 2, died=ROWS.index % 3 // 2))):
        for channel in (1, 5):
            residues = view(frame, name, channel)
            for part in (
                [each / rns.modulus(channel) for each in residues],
                [each % 2**128 / 2**128 for each in residues],
            ):
                assert stats.kstest(part, "uniform").pvalue > 1e-7
            assert len(set(residues)) == len(residues)
    together = rns.combined([rns.modulus(1), rns.modulus(2)], [view(ROWS, "real", 1), view(ROWS, "real", 2)])
    ages = np.array([float(each % 2**128) for each in together[1::3]])
    assert ages / ages[0] * ROWS.age[0] == pytest.approx(ROWS.age.to_numpy())


def masked_rows(tmp_path, protocol):
    job = outsource.prepare(described("stay ~ age + died"), ROWS, tmp_path / "job", **mask(protocol))
    return np.fromfile(job / "rows.f64").reshape(len(ROWS), 4)


def test_protocol_1_leaks_t_values_and_correlations(tmp_path):
    seen = masked_rows(tmp_path, 1)
    assert abs(sm.OLS(seen[:, 3], seen[:, :3]).fit().tvalues) == pytest.approx(
        abs(pooled_fit("stay ~ age + died", [ROWS]).tvalues.to_numpy())
    )
    centred = sm.OLS(seen[:, 1:], seen[:, :1]).fit().params * -seen[:, :1] + seen[:, 1:]
    cosine = centred[:, 0] @ centred[:, 2] / np.linalg.norm(centred[:, 0]) / np.linalg.norm(centred[:, 2])
    assert abs(cosine) == pytest.approx(abs(ROWS.age.corr(ROWS.stay)))


def test_protocol_2_gives_away_every_cell(tmp_path):
    seen = masked_rows(tmp_path, 2)
    # The intercept shows each row's sign, and the step between a column's values shows its scale.
    columns = abs(seen[:, 1:] / seen[:, :1])
    for column, name, unit in zip(columns.T, ("age", "died", "stay"), (1, 1, 0.001), strict=True):
        gaps = np.diff(np.sort(column))
        assert column / gaps[gaps > 1e-9 * column.max()].min() * unit == pytest.approx(ROWS[name].to_numpy(), rel=1e-6)


@pytest.mark.parametrize(
    ("settings", "options", "error", "cause"),
    [
        (LINEAR, {"method": "mask"}, StudyError, "--protocol 1 or 2"),
        (LINEAR, {"method": "mask", "protocol": 2}, PrivacyError, "every cell. To accept that, pass --accept-leak"),
        (LINEAR, {"protocol": 1, "accept_leak": True}, StudyError, "go together"),
        (LINEAR, {"method": "rns"}, StudyError, "cannot fit a gaussian"),
        (LINEAR, {"degree": 3}, StudyError, "degree is for logistic"),
        (described("visits ~ age", "poisson"), {}, StudyError, "cannot fit a poisson"),
        (described(models={"a": {"formula": "stay ~ age"}, "b": {"formula": "stay ~ 1"}}), {}, StudyError, "--model"),
    ],
)
def test_what_prepare_refuses(tmp_path, settings, options, error, cause):
    with pytest.raises(error, match=cause):
        outsource.prepare(settings, ROWS, tmp_path / "job", **options)
    assert not (tmp_path / "job").exists()
