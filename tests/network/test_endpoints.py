import logging
import random
import threading
import traceback

import pytest
from eth_account.typed_transactions import TypedTransaction
from hexbytes import HexBytes
from support import faults
from support.proxy import Status, error
from support.world import described, line, polyfit

import veilfit
from veilfit import ChainError
from veilfit.chain.contract import calldata, topic
from veilfit.chain.node import Node

SITES = [line(seed) for seed in range(3)]


def answering(method_name, reply):
    return lambda method, params, forward: reply if method == method_name else forward()


def finish(world, study):
    sent = [world.submit(study, i, site) for i, site in enumerate(SITES)]
    analysis = world.analyze(study)
    assert list(analysis["main"].params) == pytest.approx(polyfit(SITES), rel=1e-12)
    return sent, analysis


def test_one_transaction_of_at_most_65000_gas(make_world, either_node):
    world = make_world(*either_node)
    sent, analysis = finish(world, world.open(described(key_bits=3072)))
    assert [[mined.gas for mined in owner.transactions] for owner in sent] == [[gas] for gas in analysis.gas["submit"]]
    assert max(analysis.gas["submit"]) <= 65_000


def test_a_testnet_with_timed_blocks_and_no_unlocked_accounts(make_world):
    command = ["anvil", "--silent", "--block-time", "0.2", "--accounts", "0"]
    with veilfit.local_node(command=command) as url:
        world, node = make_world(url), Node(url)
        with pytest.raises(
            ChainError, match=rf"{world.researcher.card.address} needs up to 0\.\d+ ETH .* at least 0\.\d+ ETH"
        ):
            veilfit.deploy(home=world.researcher, rpc=url)
        node.request("anvil_setBalance", world.researcher.card.address, hex(10**17))
        assert veilfit.deploy(home=world.researcher, rpc=url) == veilfit.deploy(home=world.researcher, rpc=url)
        study = world.open()
        with pytest.raises(ChainError, match=world.owners[0].card.address):
            world.submit(study, 0, SITES[0])
        assert veilfit.history(home=world.owners[0]) == []
        for home in world.owners:
            node.request("anvil_setBalance", home.card.address, hex(10**16))
        sent, _ = finish(world, study)
        assert node.request("eth_getTransactionByHash", sent[0].transactions[0].hash)["type"] == "0x2"


def test_the_studys_hash_is_published(proxied, proxy):
    study = proxied().open()
    (log,) = proxy.ask("eth_getLogs", {"fromBlock": "0x0", "topics": [topic("Published")]})
    assert log["data"].endswith(study.outline.pages[0].text.hex())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (answering("eth_chainId", {"result": "0x5"}), "serves chain 5"),
        (answering("eth_getCode", {"result": "0x6001"}), "does not hold veilfit's contract"),
        (answering("eth_call", {"result": "0x"}), "behind, or not honest"),
        (answering("eth_chainId", {"result": None}), "not Ethereum's"),
    ],
)
def test_a_wrong_node_is_named_and_nothing_is_signed(proxied, proxy, fault, cause):
    world = proxied()
    study, proxy.faults = world.open(), [fault]
    with pytest.raises(ChainError, match=cause):
        world.submit(study, 0, SITES[0])
    assert veilfit.history(home=world.owners[0]) == []


def test_a_dead_node(proxied):
    world = proxied()
    study = world.open()
    with veilfit.local_node(command=["anvil", "--silent"]) as stopped:
        pass
    with pytest.raises(ChainError, match=r"No node answers.*veilfit node"):
        world.submit(study, 0, SITES[0], rpc=stopped)
    assert veilfit.history(home=world.owners[0]) == []


def test_a_study_that_spans_50000_blocks_at_10000_a_query(proxied, proxy):
    world = proxied()
    study, skipped = world.open(), 50_000

    def stretched(method, params, forward):
        """Pretends that 50,000 empty blocks follow the first."""
        if method == "eth_blockNumber":
            return {"result": hex(int(forward()["result"], 16) + skipped)}
        if method != "eth_getLogs":
            return forward()
        ends = {key: int(params[0][key], 16) - skipped for key in ("fromBlock", "toBlock")}
        return forward([params[0] | {key: hex(max(end, 0)) for key, end in ends.items()}])

    proxy.faults = [faults.capped_ranges(proxy, None, None, most=10_000), stretched]
    finish(world, study)
    assert 6 < sum(method == "eth_getLogs" for method, _ in proxy.seen) < 20


def test_a_rate_limit_is_not_taken_for_pruned_logs(proxied, proxy):
    world = proxied()
    study = world.open()
    for i, site in enumerate(SITES):
        world.submit(study, i, site)
    proxy.faults = [answering("eth_getLogs", error("project ID request rate exceeded", -32005))]
    with pytest.raises(ChainError, match="limiting requests: project ID request rate exceeded"):
        world.analyze(study)


def test_a_fee_spike_replaces_the_pending_submission_and_it_counts_once(proxied, proxy):
    world = proxied()
    study = world.open()
    proxy.ask("anvil_setBalance", world.owners[0].card.address, hex(10**18))
    proxy.ask("evm_setAutomine", False)
    offers = []

    def spike(method, params, forward):
        reply = forward()
        if method == faults.SEND:
            offers.append(TypedTransaction.from_bytes(HexBytes(params[0])).as_dict())
            proxy.ask("anvil_setNextBlockBaseFeePerGas", hex(50 * 10**9))
            proxy.ask("evm_mine")
        return reply

    proxy.faults = [spike]
    assert len(world.submit(study, 0, SITES[0]).transactions) == 1
    assert [offer["nonce"] for offer in offers] == [0, 0]
    assert offers[0]["maxFeePerGas"] < 50 * 10**9 < offers[1]["maxFeePerGas"]
    proxy.ask("evm_setAutomine", True)
    proxy.faults = []
    finish(world, study)


def test_a_node_cannot_talk_a_wallet_into_any_fee(proxied, proxy):
    world = proxied()
    proxy.faults = [answering("eth_maxPriorityFeePerGas", {"result": hex(10**13)})]
    with pytest.raises(ChainError, match="VEILFIT_MAX_FEE_GWEI"):
        world.open()


def test_a_consortium_chain_with_long_headers_and_no_base_fee(proxied, proxy):
    def before_london(method, params, forward):
        reply = forward()
        if method == "eth_getBlockByNumber":
            del reply["result"]["baseFeePerGas"]
        return reply

    proxy.faults = [faults.consortium_headers(proxy, None, None), before_london]
    world = proxied()
    sent, _ = finish(world, world.open())
    assert proxy.ask("eth_getTransactionByHash", sent[0].transactions[0].hash)["type"] == "0x0"


def test_a_fit_outlives_pruned_logs_and_the_node_itself(proxied, proxy):
    world = proxied()
    study = world.open()
    for i, site in enumerate(SITES):
        world.submit(study, i, site)
    proxy.faults = [faults.pruned_logs(proxy, random.Random(0), None)]
    with pytest.raises(ChainError, match="pruned its logs"):
        world.analyze(study)
    proxy.faults = []
    first = world.analyze(study).to_dict()
    proxy.seen.clear()
    assert (world.analyze(study).to_dict(), proxy.seen) == (first, [])


def test_the_totals_come_from_the_contracts_product(proxied, proxy):
    world = proxied()
    finish(world, world.open())
    selector = calldata("aggregate", bytes(32), b"", (1, bytes(32), [], []), b"")[:4].hex()
    assert any(method == "eth_call" and params[0]["data"][2:10] == selector for method, params in proxy.seen)


def test_a_waiting_owner_bears_with_an_outage(proxied, proxy):
    world = proxied()
    study, failures = world.open(described(robust=True)), iter(range(30))
    is_waiting = threading.Event()

    def outage(method, params, forward):
        if is_waiting.is_set() and next(failures, None) is not None:
            raise Status(503)
        if is_waiting.is_set() and not others.ident:
            others.start()
        return forward()

    class Watcher(logging.Handler):
        def emit(self, record):
            is_waiting.set()

    def run_others():
        threads = [
            threading.Thread(target=world.submit, args=(study, i, SITES[i]), kwargs={"rpc": proxy.upstream})
            for i in (1, 2)
        ]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)

    others, log, proxy.faults = threading.Thread(target=run_others), logging.getLogger("veilfit"), [outage]
    log.addHandler(watcher := Watcher())
    log.setLevel(logging.INFO)
    try:
        assert world.submit(study, 0, SITES[0], timeout=60).rounds == 3
    finally:
        log.removeHandler(watcher)
    others.join()
    assert world.analyze(study)["main"].estimate.is_robust


def test_an_api_key_reaches_no_log_error_or_file(proxied, proxy, caplog):
    caplog.set_level(logging.DEBUG)
    world, key = proxied(), "s3cr3tK3y"
    world.rpc = proxy.url.replace("//", f"//user:{key}1@") + f"/v3/{key}2?apikey={key}3"
    study = world.open(output=world.folder / "study.json")
    _, analysis = finish(world, study)
    texts = [analysis.to_html(), analysis.to_json()]

    def down(method, params, forward):
        raise Status(401)

    for fault in (down, answering("eth_chainId", error(f"unknown project {key}2"))):
        proxy.faults = [fault]
        with pytest.raises(ChainError) as caught:
            veilfit.status(study, rpc=world.rpc)
        texts += traceback.format_exception(caught.value)
    texts += [path.read_text("latin-1") for path in world.folder.rglob("*") if path.is_file()]
    assert "POST /v3/" in caplog.text
    assert key not in caplog.text + "".join(texts)


def test_a_rehearsal_takes_only_a_development_chain(proxy):
    proxy.faults = [answering("web3_clientVersion", {"result": "Geth/v1.16"})]
    with pytest.raises(ChainError, match="only on a development chain"):
        veilfit.rehearse(described(), SITES, rpc=proxy.url)


def test_open_keeps_to_its_study_whatever_a_node_says_of_the_contract(make_world, proxy):
    world = make_world(proxy.url)
    path, first = world.folder / "study.json", veilfit.deploy(home=world.researcher, rpc=proxy.url)
    study = world.open(output=path)

    proxy.faults = [lambda method, params, forward: {"result": "0x"} if params[:1] == [first] else forward()]
    assert veilfit.deploy(home=world.researcher, rpc=proxy.url) != first
    with pytest.raises(ChainError, match=f"does not show its contract, {first}"):
        world.open(output=path)
    proxy.faults = []
    assert world.open(output=path).id == study.id


def test_an_unfinished_opening_starts_again_when_its_contract_is_gone(make_world, proxy):
    world, empty = make_world(proxy.url), proxy.ask("evm_snapshot")
    first = veilfit.deploy(home=world.researcher, rpc=proxy.url)
    proxy.faults = [answering(faults.SEND, error("the pool is full"))]
    with pytest.raises(ChainError, match="the pool is full"):
        world.open()

    proxy.faults = []
    proxy.ask("evm_revert", empty)
    proxy.ask("anvil_setNonce", world.researcher.card.address, "0x5")
    second = veilfit.deploy(home=world.researcher, rpc=proxy.url)
    assert world.open().terms.contract == second != first
