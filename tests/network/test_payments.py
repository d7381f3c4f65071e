"""No step is paid for twice, and a refusal is taken for what it is."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import rlp
from eth_account.typed_transactions import TypedTransaction
from eth_utils import keccak
from hexbytes import HexBytes
from support.faults import SEND, answering
from support.proxy import error
from support.world import described, line

import veilfit
from veilfit import ChainError
from veilfit.chain.deployment import created_address
from veilfit.chain.node import Refused
from veilfit.chain.refusals import Cause, cause_of
from veilfit.researcher import opening

NO_RECEIPT = answering("eth_getTransactionReceipt", {"result": None})


def offers(proxy):
    sent = [HexBytes(params[0]) for method, params in proxy.seen if method == SEND]
    return [TypedTransaction.from_bytes(raw).as_dict() for raw in sent]


def paid(proxy, home):
    return int(proxy.ask("eth_getTransactionCount", home.card.address, "latest"), 16)


def funded(proxy, world):
    for home in (world.researcher, *world.owners):
        proxy.ask("anvil_setBalance", home.card.address, hex(10**18))
    return world


@pytest.mark.parametrize("late", [{"result": None}, error("transaction indexing is in progress")])
def test_a_late_receipt_is_waited_for(make_world, proxy, late):
    world, asked = funded(proxy, make_world(proxy.url)), itertools.count(1)
    proxy.faults = [
        lambda method, params, forward: late if method == "eth_getTransactionReceipt" and next(asked) % 5 else forward()
    ]
    veilfit.deploy(home=world.researcher, rpc=proxy.url)
    assert len(world.submit(world.open(), 0, line()).transactions) == 1
    assert (paid(proxy, world.researcher), paid(proxy, world.owners[0])) == (2, 1)


def test_a_deployment_whose_receipt_never_comes_is_found_by_the_rerun(make_world, proxy, monkeypatch):
    monkeypatch.setattr("veilfit.chain.wallet.WAIT_SECONDS", 0.5)
    world, proxy.faults = funded(proxy, make_world(proxy.url)), [NO_RECEIPT]
    with pytest.raises(ChainError, match="Run the command again"):
        veilfit.deploy(home=world.researcher, rpc=proxy.url)
    assert proxy.ask("eth_getCode", veilfit.deploy(home=world.researcher, rpc=proxy.url), "latest") != "0x"
    assert paid(proxy, world.researcher) == 1


def test_a_node_that_misreports_the_contracts_code_costs_no_second_deployment(make_world, proxy):
    world = funded(proxy, make_world(proxy.url))
    first = veilfit.deploy(home=world.researcher, rpc=proxy.url)
    proxy.faults = [lambda method, params, forward: {"result": "0x6001"} if method == "eth_getCode" else forward()]
    assert veilfit.deploy(home=world.researcher, rpc=proxy.url) == first
    assert paid(proxy, world.researcher) == 1


def test_a_home_that_knows_two_contracts_keeps_to_one(make_world, proxy):
    world = make_world(proxy.url)
    first, second = (veilfit.deploy(home=home, rpc=proxy.url) for home in (world.researcher, world.owners[0]))
    world.researcher.note("contract/31337", second, True)
    assert {veilfit.deploy(home=world.researcher, rpc=proxy.url) for _ in range(3)} == {first}
    assert world.open().terms.contract == first


def test_a_rerun_behind_a_node_whose_state_lags_pays_nothing(proxied, proxy):
    world = proxied()
    study, before = world.open(), proxy.ask("eth_blockNumber")
    world.submit(study, 0, line())
    proxy.faults = [
        lambda method, params, forward: (
            forward([params[0], before]) if method in ("eth_call", "eth_estimateGas") else forward()
        )
    ]
    assert world.submit(study, 0, line()).transactions == []
    assert paid(proxy, world.owners[0]) == 1


def test_two_commands_at_once_deploy_and_open_once(make_world, proxy, monkeypatch):
    world, both, draw_up = funded(proxy, make_world(proxy.url)), threading.Barrier(2), opening._draw_up
    path, cards = world.folder / "study.json", [home.card for home in world.owners]

    def together(*arguments):
        both.wait(30)
        return draw_up(*arguments)

    def command(_):
        shared = {"home": world.researcher.path, "rpc": proxy.upstream}
        veilfit.deploy(**shared)
        return veilfit.open_study(described(), path, owners=cards, **shared).id

    monkeypatch.setattr(opening, "_draw_up", together)
    with ThreadPoolExecutor() as pool:
        assert len({*pool.map(command, range(2)), command(None)}) == 1
    assert paid(proxy, world.researcher) == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("already known", Cause.ALREADY_POOLED),
        ("Known transaction", Cause.ALREADY_POOLED),
        ("AlreadyKnown", Cause.ALREADY_POOLED),
        ("nonce too low: next nonce 5, tx nonce 4", Cause.NONCE_USED),
        ("OldNonce, Current nonce: 5, nonce of rejected tx: 4", Cause.NONCE_USED),
        ("Replacement transaction underpriced", Cause.NONCE_BLOCKED),
        ("NonceGap, Future nonce. Expected nonce: 3", Cause.NONCE_BLOCKED),
        ("transaction underpriced", Cause.UNDERPRICED),
        ("Gas price below configured minimum gas price", Cause.UNDERPRICED),
        ("max fee per gas less than block base fee: address 0x1, maxFeePerGas: 1, baseFee: 7", Cause.UNDERPRICED),
        ("FeeTooLowToCompete", Cause.UNDERPRICED),
        ("oversized data", Cause.TOO_LARGE),
        ("Transaction gas limit exceeds block gas limit", Cause.TOO_LARGE),
        ("unknown transaction type", Cause.OTHER),
        ("Transaction fee cap exceeded", Cause.OTHER),
        ("Sender account not authorized to send transactions", Cause.OTHER),
    ],
)
def test_the_clients_words(words, cause):
    assert cause_of(Refused(words, "")) is cause


def test_a_refusal_shows_its_cause_and_only_a_low_fee_is_raised(make_world, proxy):
    world = funded(proxy, make_world(proxy.url))
    for words, fees in (
        ("tx fee (2.00 ether) exceeds the configured cap (1.00 ether)", 1),
        ("unknown transaction type", 1),
        ("transaction underpriced", 5),
    ):
        proxy.faults = [answering(SEND, error(words))]
        with pytest.raises(ChainError) as caught:
            veilfit.deploy(home=world.researcher, rpc=proxy.url)
        assert words in str(caught.value)
        assert len({offer["maxFeePerGas"] for offer in offers(proxy)}) == fees


def test_a_quiet_besu_chain_gets_its_minimum_price(make_world, proxy):
    """Its base fee has sunk to 7 wei, it suggests no tip, and its default minimum is 1,000 wei."""
    world = funded(proxy, make_world(proxy.url))
    proxy.ask("anvil_setNextBlockBaseFeePerGas", hex(7))
    proxy.ask("evm_mine")
    proxy.faults = [
        answering("eth_maxPriorityFeePerGas", {"result": "0x0"}),
        answering("eth_gasPrice", {"result": "0x3e8"}),
    ]
    veilfit.deploy(home=world.researcher, rpc=proxy.url)
    assert [7 + offer["maxPriorityFeePerGas"] for offer in offers(proxy)] == [1000]


def test_a_margin_above_the_chains_cap_is_dropped(make_world, proxy):
    """This Anvil enforces EIP-7825."""
    world = funded(proxy, make_world(proxy.url))
    proxy.faults = [answering("eth_estimateGas", {"result": hex(16_000_000)})]
    veilfit.deploy(home=world.researcher, rpc=proxy.url)
    assert [offer["gas"] for offer in offers(proxy)] == [19_200_000, 16_000_000]


def test_no_more_gas_is_bought_than_the_consent_page_said(proxied, proxy):
    world = proxied()
    study = world.open()

    def agree(page):
        proxy.faults = [answering("eth_estimateGas", {"result": hex(10**6)})]
        return True

    with pytest.raises(ChainError, match="1,000,000 gas, and the consent page said at most"):
        world.submit(study, 0, line(), consent=agree)
    assert len(world.submit(study, 0, line()).transactions) == 1


@pytest.mark.parametrize("nonce", [0, 1, 127, 128, 256, 70_000])
def test_a_contracts_address_follows_from_its_nonce(nonce):
    sender = bytes(range(20))
    assert created_address("0x" + sender.hex(), nonce).lower() == "0x" + keccak(rlp.encode([sender, nonce]))[12:].hex()
