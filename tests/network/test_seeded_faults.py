"""Whole studies through a faulty endpoint. `make faults` runs many more seeds than the default."""

import os
import random
from collections import Counter

import pandas as pd
import pytest
from eth_abi import decode
from statsmodels.duration.hazard_regression import PHReg
from support import faults
from support.clinic import assert_within_jitter, hospitals, pooled_fit
from support.world import described

import veilfit
from veilfit import files
from veilfit.chain.contract import calldata, topic

SITES = hospitals(4, rows=40)
RUNS = int(os.environ.get("FAULT_RUNS", len(faults.ALL)))
MODES = {
    "everyone": described("stay ~ age"),
    "relayed": described("stay ~ age"),
    "quorum": described("stay ~ age", guardians=["unused"], quorum=3, deadline="1h"),
    "rounds": described("stay ~ age", robust=True),
    "steps": described(
        models={
            "main": {"formula": "died ~ age", "family": "binomial"},
            "cox": {"formula": "Surv(years, died) ~ age", "family": "cox", "breaks": [2, 3]},
        },
        curves={"all": {"formula": "Surv(years, died) ~ 1", "breaks": [2, 3]}},
        shared_cohort=True,
    ),
}
FAULTY_PASSES = 3


def one_pass(world, mode, proxy, errors):
    """Every role runs its command once. Gives the analysis, if it came to one."""

    def attempt(step, *arguments, **options):
        try:
            return step(*arguments, **options)
        except veilfit.VeilfitError as error:
            errors.append(error)

    path, shared = world.folder / "study.json", {"rpc": world.rpc}
    contract = attempt(veilfit.deploy, home=world.researcher, **shared)
    if contract and path.exists() and files.load(veilfit.Study, path).terms.contract != contract:
        # A reorganisation gave the deployment's nonce to another transaction, and `open` then advises a new study.
        path.unlink()
    attempt(world.open, MODES[mode], output=path)
    if not path.exists():
        return None
    if mode == "relayed":
        attempt(
            veilfit.relay, path, [world.reply(path, i, SITES[i]) for i in range(3)], home=world.researcher, **shared
        )
    else:
        for i in range(3):
            attempt(world.submit, path, i, SITES[i], timeout=0)
    if mode == "quorum":
        attempt(veilfit.decline, path, home=world.owners[3], **shared)
        attempt(veilfit.release, path, home=world.guardians[0], timeout=0, **shared)
    attempt(veilfit.status, path, **shared)
    return attempt(world.analyze, path)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("seed", range(RUNS))
def test_a_run_ends_in_the_pooled_fit(make_world, proxy, seed):
    rng, mode = random.Random(seed), list(MODES)[(seed + seed // len(faults.ALL)) % len(MODES)]
    world = make_world(proxy.url, owners=3 + (mode == "quorum"), guardians=int(mode == "quorum"))
    homes = [world.researcher, *world.owners, *world.guardians]
    keys = {home.card.address: home.identity.account_key for home in homes}
    chosen = dict.fromkeys([faults.ALL[seed % len(faults.ALL)], *rng.sample(faults.ALL, rng.randrange(3))])
    proxy.ask("anvil_mine", hex(150))
    proxy.faults = [fault(proxy, rng, keys) for fault in chosen]

    errors, analysis = [], None
    for attempt in range(FAULTY_PASSES + 7):
        if attempt == FAULTY_PASSES:
            proxy.faults = []
        if analysis := one_pass(world, mode, proxy, errors):
            break
    assert analysis, errors[-6:]
    if mode in ("rounds", "steps"):
        assert_within_jitter(analysis["main"], SITES[:3])
    else:
        expected = pooled_fit("stay ~ age", SITES[:3]).params
        assert list(analysis["main"].params) == pytest.approx(list(expected), rel=1e-12)
    if mode == "steps":
        rows = pd.concat(SITES[:3])
        reference = PHReg(rows.years, rows[["age"]], rows.died).fit()
        assert analysis["cox"].params["age"] == pytest.approx(reference.params[0], abs=reference.bse[0])
        assert analysis.curves["all"].groups[0].n == pytest.approx(len(rows), abs=1)
    assert analysis["main"].nobs == sum(map(len, SITES[:3]))

    logs = proxy.ask("eth_getLogs", {"fromBlock": "0x0", "topics": [topic("Submitted")]})
    assert max(Counter(tuple(each["topics"]) for each in logs).values(), default=1) == 1
    # Whatever was offered to the node at all, mined or not, is the one message in a party's ledger.
    signed = {entry.message.signature for home in homes for entry in veilfit.history(home=home)}
    selector = calldata("submit", bytes(32), 1, bytes(32), b"", bytes(32), bytes(32))[:4].hex()
    for method, params in proxy.seen:
        if method == "eth_estimateGas" and params[0]["data"][2:10] == selector:
            *_, r, s = decode(
                ["bytes32", "uint8", "bytes32", "bytes", "bytes32", "bytes32"], bytes.fromhex(params[0]["data"][10:])
            )
            assert r + s in signed
