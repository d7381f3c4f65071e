"""Nobody chooses the coefficients, and the study's primes open totals only."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.clinic import COLUMNS, assert_within_jitter, hospitals
from support.world import described

import veilfit
from veilfit import ChainError, FitError, PrivacyError, StudyError
from veilfit.chain.node import Node
from veilfit.chain.study_contract import StudyContract
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Posted
from veilfit.protocol.submission import RoundFile, make_submission
from veilfit.safeguards.noise import SecretNoise
from veilfit.stats.inference.newton import Trial
from veilfit.stats.likelihoods.base import Setting, Step
from veilfit.stats.riders.base import Entry

LOGISTIC = described("died ~ age", "binomial")
SITES = hospitals()


def test_each_owner_runs_one_submit_and_the_researcher_stays_away(online):
    study, asked = online.open(LOGISTIC), []
    with pytest.raises(ChainError, match="Round 1 still awaits Owner 1, Owner 2"):
        online.submit(study, 0, SITES[0], consent=lambda consent: not asked.append(str(consent)), timeout=0)
    status = veilfit.status(study, rpc=online.rpc)
    assert (status.round, [card.name for card in status.pending]) == (1, ["Owner 1", "Owner 2"])
    assert "could steer the coefficients" in asked[0]
    with pytest.raises(PrivacyError, match="Other rows"):
        online.submit(study, 0, SITES[0][20:])

    with ThreadPoolExecutor(3) as pool:
        sent = list(pool.map(lambda i: online.submit(study, i, SITES[i], consent=i > 0, timeout=120), range(3)))
    analysis = online.analyze(study)
    assert {each.rounds for each in sent} == {analysis.rounds} == {veilfit.status(study, rpc=online.rpc).round}
    assert_within_jitter(analysis["main"], SITES)
    assert online.submit(study, 0, SITES[0]).transactions == []
    bundle = veilfit.export_bundle(study, home=online.researcher)
    assert veilfit.verify(bundle, rpc=online.rpc).to_dict() == analysis.to_dict()


def test_chosen_coefficients_would_extract_a_row_and_the_guard_sees_it(world):
    study = world.draw_up(LOGISTIC | {"exact": True})
    site = SITES[0].assign(age=[101, *SITES[0].age[1:]])
    guarded, unguarded = (world.sessions(study, [site], enforce, waive=["exact"])[0] for enforce in (True, False))
    statistic = study.outline.schedule.cohorts[0].statistics[-1]
    # Everyone is certain to live but the one patient over 100, at equal distances from the boundary or not.
    for boundary in (100, (101 + SITES[0].age.max()) / 2):
        step = Step(Setting(np.eye(2), 480), Trial(np.array([-50.0 * boundary, 50]), np.eye(2)), 1e-9)
        score = statistic.contribute(step, unguarded._rows()[0])[Entry("score", 1)]
        assert float(site.age @ site.died - score) == pytest.approx(101)
        with pytest.raises(PrivacyError, match="row 1 of data has leverage"):
            statistic.contribute(step, guarded._rows()[0])


def test_an_offset_that_isolates_a_row_is_refused_under_that_rounds_weights(world):
    rng = np.random.default_rng(0)
    sites = [site.assign(o=np.where(site.died == 1, 1, -1) * rng.uniform(15, 40, len(site))) for site in SITES]
    sites[0].loc[4, "o"] = 0
    study = world.draw_up(described("died ~ age + offset(o)", "binomial"))
    assert world.check(study, sites[0]).ok
    with pytest.raises(PrivacyError, match=r"round's weights .* row 5 of data has leverage"):
        world.run(study, sites, enforce=True)


def test_the_researcher_cannot_choose_the_coefficients(world):
    study = world.draw_up(LOGISTIC)
    victim, *others = world.sessions(study, SITES)
    honest = [each.message() for each in (victim, *others)]
    # The researcher holds the key, so it can turn the total into any other. It cannot sign the result.
    shifted = study.outline.key.multiply(
        [honest[1].ciphertexts, study.outline.key.encrypt([1 << 600] * study.outline.sizes[0])]
    )
    own = make_submission(study, world.researcher.identity, 1, honest[1].input, {})
    for forged, error in (
        ([honest[0], honest[1].model_copy(update={"ciphertexts": shifted}), honest[2]], "signature does not match"),
        ([honest[0], own.model_copy(update={"signer": honest[1].signer}), honest[2]], "signature does not match"),
        ([*honest, own], "not on the roster"),
        ([*honest, honest[1]], "counts a party twice"),
        (honest[:2], "lacks Owner 2"),
    ):
        with pytest.raises((StudyError, FitError), match=error):
            world.reply(study, 0, SITES[0], after=RoundFile(submissions=forged))
    assert [entry.round for entry in veilfit.history(home=world.owners[0])] == [1]
    assert world.reply(study, 0, SITES[0], after=RoundFile(submissions=honest)).round == 2


def test_a_lying_endpoint_cannot_choose_them_either(online, monkeypatch):
    study = online.open(LOGISTIC)
    for i in (1, 2):
        with contextlib.suppress(ChainError):
            online.submit(study, i, SITES[i], timeout=0)
    target, true_request, true_receipts = online.owners[1].card.address, Node.request, StudyContract.receipts
    forged = make_submission(study, online.researcher.identity, 1, bytes(32), {})
    real = veilfit.history(home=online.owners[1])[0].message

    def request(node, method, *params):
        reply = true_request(node, method, *params)
        for entry in reply if method == "eth_getLogs" else ():
            entry["data"] = entry["data"].replace(real.ciphertexts.hex(), forged.ciphertexts.hex())
        return reply

    def receipts(on_chain, *arguments):
        return {
            key: forged.digest(study) if key == target else each
            for key, each in true_receipts(on_chain, *arguments).items()
        }

    monkeypatch.setattr(Node, "request", request)
    monkeypatch.setattr(StudyContract, "receipts", receipts)
    with pytest.raises(ChainError, match="no true log"):
        online.submit(study, 0, SITES[0])
    assert [entry.round for entry in veilfit.history(home=online.owners[0])] == [1]


def test_a_submission_at_other_coefficients_is_caught(world):
    study = world.draw_up(LOGISTIC)
    sessions = world.sessions(study, SITES)
    first = [Posted(submission=each.message()) for each in sessions]
    for each in sessions:
        each.receive(first)
    second = [each.message() for each in sessions[:2]]
    second.append(make_submission(study, world.owners[2].identity, 2, b"\1" * 32, {}))
    with pytest.raises(StudyError, match=r"Owner 2 .* does not follow"):
        sessions[0].receive([Posted(submission=each) for each in second])


def test_an_owner_with_the_primes_cannot_read_anothers_submission(world):
    study = world.draw_up(LOGISTIC)
    curious, victim, _ = world.sessions(study, SITES)
    key, packing = curious.transcript.key, study.packing(1)
    for subset in ([victim], [victim, curious]):
        plaintexts = key.decrypt(key.public.multiply([each.message().ciphertexts for each in subset]))
        with pytest.raises(FitError, match="noise"):
            packing.unpack(plaintexts, len(subset))


def test_every_owner_is_pinned_and_none_is_the_researcher(make_world):
    world = make_world(owners=4)
    veilfit.trust([world.owners[3].card], home=world.owners[0], remove=True)
    with pytest.raises(PrivacyError, match="every owner must be pinned"):
        world.reply(world.draw_up(LOGISTIC), 0, SITES[0])
    with pytest.raises(StudyError, match="researcher cannot be an owner"):
        world.draw_up(LOGISTIC, owners=[*world.owners, world.researcher])


def with_rare_arm(counts):
    sites = [site.assign(arm=site.arm.replace("c", "a")) for site in SITES]
    for site, count in zip(sites, counts, strict=True):
        site.loc[site.index < count, "arm"] = "c"
    return sites


@pytest.mark.parametrize(("family", "formula"), [("gaussian", "stay ~ age + arm"), ("binomial", "died ~ age + arm")])
def test_the_screen_lets_a_locally_rare_level_through(make_world, family, formula):
    sites, columns, world = with_rare_arm([1, 3, 25]), {"arm": COLUMNS["arm"]}, make_world()
    alone = world.check(world.draw_up(described("stay ~ age + arm", columns=columns)), sites[0]).refusals
    assert [each.waiver for each in alone] == ["rare:arm", "leverage"]
    assert all("`screen = true`" in each.message for each in alone)
    analysis = world.run(world.draw_up(described(formula, family, columns=columns, screen=True)), sites, enforce=True)
    assert_within_jitter(analysis["main"], sites)


@pytest.fixture
def _unblurred_counts(monkeypatch):
    """Now and then the noise would make a crowd of two or three rows."""
    monkeypatch.setattr(SecretNoise, "blur", lambda self, label, count, owners: np.zeros(count, int))


@pytest.mark.usefixtures("_unblurred_counts")
def test_a_level_that_is_common_at_one_site_only_is_left_out_at_the_others(world):
    sites = with_rare_arm([1, 2, 25])
    study = world.draw_up(described("stay ~ age + arm", columns={"arm": COLUMNS["arm"]}, screen=True))
    analysis = world.run(study, sites, enforce=True)
    assert_within_jitter(analysis["main"], [sites[0][1:], sites[1][2:], sites[2]])
    assert (analysis.safeguards.left_out, analysis.safeguards.withheld) == (3, [])


@pytest.mark.usefixtures("_unblurred_counts")
def test_a_level_that_is_rare_everywhere_is_withheld_and_merging_keeps_its_rows(world, make_world):
    sites, formula = with_rare_arm([1, 1, 0]), "stay ~ age + arm"
    study = world.draw_up(described(formula, columns={"arm": COLUMNS["arm"]}, screen=True))
    analysis = world.run(study, sites, enforce=True)
    assert (analysis["main"].nobs, analysis.safeguards.withheld) == (sum(map(len, sites)) - 2, ["arm[c]"])
    assert list(analysis["main"].params.isna()) == [False, False, False, True]

    world, merged = make_world(), {"arm": {"levels": ["a", "b"], "merge": {"b": ["c"]}}}
    analysis = world.run(world.draw_up(described(formula, columns=merged, screen=True)), sites, enforce=True)
    assert_within_jitter(analysis["main"], [site.replace({"arm": {"c": "b"}}) for site in sites])


def test_an_exact_study_refuses_before_any_sums_where_rows_would_be_left_out(world):
    study = world.draw_up(described("stay ~ age + arm", columns={"arm": COLUMNS["arm"]}, screen=True, exact=True))
    with pytest.raises(PrivacyError, match=r"over all sites have arm = c \(1 row\).*merge levels"):
        world.run(study, with_rare_arm([1, 1, 0]), enforce=True, waive=["exact"])
    assert [entry.kind for entry in veilfit.history(home=world.owners[0])] == ["screen"]


def test_the_screen_does_not_lift_the_other_rules(world):
    sites = with_rare_arm([1, 3, 25])
    study = world.draw_up(described("stay ~ age + arm", columns={"arm": COLUMNS["arm"]}, screen=True))
    outlier = sites[0].assign(age=[*sites[0].age[:-1], 10**6])
    assert [each.rule for each in world.check(study, outlier).refusals] == ["leverage"]
    # The 29 rows are counted with noise.
    with pytest.raises(PrivacyError, match="over all sites, for this site's policy, have arm = c"):
        world.run(study, sites, enforce=True, policy=veilfit.Policy(min_cell=50))


def test_a_restart_decrypts_no_total_twice_and_the_home_keeps_none_in_the_clear(world, monkeypatch):
    study, decrypt, totals = world.draw_up(LOGISTIC), PrivateKey.decrypt, []

    def watched(key, ciphertexts):
        totals.append(decrypt(key, ciphertexts))
        return totals[-1]

    after = None
    for _ in range(3):
        after = RoundFile(submissions=[world.reply(study, i, site, after=after) for i, site in enumerate(SITES)])
    monkeypatch.setattr(PrivateKey, "decrypt", watched)
    world.reply(study, 0, SITES[0], after=after)
    world.reply(study, 0, SITES[0], after=after)
    assert len(totals) == 1
    stored, last = (world.owners[0].path / "ledger.db").read_bytes(), totals[0][0].to_bytes(256)[-32:]
    assert not any(form in stored for form in (last, last.hex().encode(), str(totals[0][0]).encode()))
