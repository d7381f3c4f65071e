import copy

import pytest
from support.world import line, own_sums, polyfit

import veilfit
from veilfit import ChainError, FitError, StudyError
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import make_submission
from veilfit.researcher.bundle import Bundle

SITES = [line(seed) for seed in range(3)]


@pytest.fixture
def bundle(online):
    study = online.open()
    for i, site in enumerate(SITES):
        online.submit(study, i, site)
    return veilfit.export_bundle(study, online.folder / "bundle.json", home=online.researcher, rpc=online.rpc)


def resigned(world, bundle, **changes):
    """What a dishonest researcher could make."""
    contents = bundle.contents.model_copy(update=changes)
    return Bundle(contents=contents, signature=world.researcher.identity.sign(contents.digest()))


def test_a_reviewer_recomputes_the_fit_and_reads_no_owner(online, bundle):
    for rpc in (None, online.rpc):
        assert list(veilfit.verify(online.folder / "bundle.json", rpc=rpc)["main"].params) == pytest.approx(
            polyfit(SITES)
        )
    study = bundle.contents.study
    key = PrivateKey(study.outline.key, bundle.contents.prime)
    with pytest.raises(FitError, match="noise"):
        study.packing(1).unpack(key.decrypt(bundle.contents.posted[0].submission.ciphertexts), 1)


def test_even_the_researcher_cannot_change_a_result(online, bundle):
    results, posted = copy.deepcopy(bundle.contents.results), bundle.contents.posted
    results["models"]["main"]["coefficients"][1]["p_value"] *= 1.001
    with pytest.raises(StudyError, match=r"coefficients\[1\].p_value is not what the submissions give"):
        veilfit.verify(resigned(online, bundle, results=results))
    with pytest.raises(FitError, match="lacks Owner 2"):
        veilfit.verify(resigned(online, bundle, posted=posted[:2]))
    with pytest.raises(StudyError, match="does not match its public key"):
        veilfit.verify(resigned(online, bundle, prime=b"\3"))


def test_the_chain_catches_a_swap_that_an_owner_joined_in(online, bundle):
    study, posted = bundle.contents.study, bundle.contents.posted
    sums = own_sums(online.check(study, line(7), index=2))
    other = make_submission(study, online.owners[2].identity, 1, NO_INPUT, sums)
    swapped = resigned(online, bundle, posted=(*posted[:2], Posted(submission=other)), results={})
    assert veilfit.verify(swapped)["main"].nobs == 90
    with pytest.raises(ChainError, match="holds other submissions"):
        veilfit.verify(swapped, rpc=online.rpc)
    miscited = (*posted[:2], posted[2].model_copy(update={"transaction": "0x" + "12" * 32}))
    with pytest.raises(ChainError, match="does not show 0x1212"):
        veilfit.verify(resigned(online, bundle, posted=miscited, results={}), rpc=online.rpc)
