import functools
import math
import random
from pathlib import Path

import phe
import pytest
from build_artifact import ROOT, compile_contract
from support.raw import Raw, RawStudy
from support.world import paillier_key

from veilfit.chain.contract import artifact


@functools.cache
def compiled_harness():
    return compile_contract(Path(__file__).with_name("BigModHarness.sol"))


def multiplier(node):
    raw, harness = Raw(*node), compiled_harness()
    sent = raw.web3.eth.send_transaction({"from": raw.payer, "data": harness["bytecode"], "gas": 5_000_000})
    address = raw.web3.eth.wait_for_transaction_receipt(sent, poll_latency=0.005).contractAddress
    function = raw.web3.eth.contract(address, abi=harness["abi"]).functions.multiply

    def multiply(n, factors):
        width = n.bit_length() // 4
        product, gas = function(n.to_bytes(width // 2), [each.to_bytes(width) for each in factors]).call({"gas": 2**24})
        return int.from_bytes(product), gas

    return multiply


def edges(n):
    square, word = n * n, 2**256
    ones = (1 << square.bit_length() - 1) - 1
    return [1, 2, n, n + 1, word - 1, word, square // 2, square // 2 + 1, square - word, square - 1, ones]


def test_the_shipped_artifact_is_built_from_the_source():
    assert compile_contract(ROOT / "contracts" / "Aggregator.sol") == artifact(), "run `make artifact`"


@pytest.mark.parametrize("bits", [2048, 3072])
def test_the_library_agrees_with_python_on_every_pair_of_edge_values(anvil, bits):
    multiply = multiplier(anvil)
    for n in ((1 << bits) - 1, (1 << bits - 1) + 1):
        for i, a in enumerate(edges(n)):
            for b in edges(n)[i:]:
                assert multiply(n, [a, b])[0] == a * b % n**2


@pytest.mark.parametrize("count", [1, 127, 128, 129, 256])
def test_long_products_cross_the_limit_of_one_reduction(anvil, count):
    rng = random.Random(count)
    n = rng.getrandbits(2048) | 1 << 2047 | 1
    factors = [rng.randrange(1, n * n) for _ in range(count)]
    assert multiplier(anvil)(n, factors)[0] == functools.reduce(lambda a, b: a * b % n**2, factors)


def test_a_product_costs_under_17000_gas_at_shanghai_prices(ganache):
    rng, n = random.Random(0), paillier_key(3072).public.n
    assert multiplier(ganache)(n, [rng.randrange(n * n) for _ in range(16)])[1] / 15 <= 17_000


@pytest.mark.parametrize("bits", [2048, 3072])
def test_aggregate_equals_pythons_product(either_node, bits):
    n, rng = paillier_key(bits).public.n, random.Random(bits)
    rows = [edges(n) + [rng.randrange(1, n * n) for _ in range(5)] for _ in range(3)]
    rng.shuffle(rows[2])
    study = RawStudy(Raw(*either_node), n, sizes=[len(rows[0]), 0, 0]).open()
    batch = [study.signed(owner, row) for owner, row in zip(study.owners, rows, strict=True)]
    study.raw.send("submitMany", study.id, batch, study.modulus)

    expected = [math.prod(column) % n**2 for column in zip(*rows, strict=True)]
    assert study.aggregate(study.owners, rows) == expected
    carry = study.blob(study.aggregate(study.owners[:2], rows[:2]))
    assert study.aggregate(study.owners[2:], rows[2:], carry) == expected


@pytest.mark.parametrize("bits", [2048, 3072])
def test_plain_phe_decrypts_the_product(either_node, bits):
    key = paillier_key(bits)
    public, p = phe.PaillierPublicKey(key.public.n), int.from_bytes(key.prime)
    rows = [[public.encrypt(value).ciphertext()] for value in (1000, -58, 7)]
    study = RawStudy(Raw(*either_node), public.n).open()
    for owner, row in zip(study.owners, rows, strict=True):
        study.submit(owner, row)
    total = phe.EncryptedNumber(public, study.aggregate(study.owners, rows)[0])
    assert phe.PaillierPrivateKey(public, p, public.n // p).decrypt(total) == 949
