"""Gas and waiting, beside the paper's design."""

import functools
import secrets
import statistics

from build_artifact import ROOT, compile_contract
from measure import PEERS, chain, numbers, seconds, study_of, table, timed, verdict
from support import ANVIL
from support.world import paillier_key
from web3 import Web3

BLOCK_SECONDS = 4
compiled = functools.cache(compile_contract)


class Deployed:
    def __init__(self, url, path):
        self.web3, built = Web3(Web3.HTTPProvider(url)), compiled(path)
        address = self.send(self.web3.eth.contract(abi=built["abi"], bytecode=built["bytecode"]).constructor())
        self.functions = self.web3.eth.contract(address.contractAddress, abi=built["abi"]).functions

    def send(self, call):
        sent = call.transact({"from": self.web3.eth.accounts[-1], "gas": 5_000_000})
        return self.web3.eth.wait_for_transaction_receipt(sent, poll_latency=0.02)


def paper_owner(baseline):
    key = paillier_key(3072).public
    return sum(baseline.send(baseline.functions.submit(i, key.encrypt([i]))).gasUsed for i in range(5))


def whole_study(make, owners, predictors, declared=False):
    world = make(owners=owners)
    study = world.open(study_of(predictors, declared))
    sent = [world.submit(study, i, numbers(40, predictors, seed=i)).transactions[0] for i in range(owners)]
    return world, world.analyze(study).gas, sent


def on_node(command):
    with chain(command) as make:
        world, ours, sent = whole_study(make, 16, 1)
        baseline = Deployed(world.rpc, PEERS / "PaperBaseline.sol")
        n = paillier_key(3072).public.n
        opening = baseline.send(baseline.functions.publish(n.to_bytes(384))).gasUsed
        paper = [paper_owner(baseline) for _ in range(16)]
        calldata = baseline.web3.eth.get_transaction(sent[0].hash).input
        multiply = Deployed(world.rpc, ROOT / "tests" / "contract" / "BigModHarness.sol").functions.multiply
        factors = [secrets.randbelow(n * n).to_bytes(768) for _ in range(16)]
        return {
            "owner": max(ours["submit"]),
            "paper": round(statistics.median(paper)),
            "study": ours["open"] + sum(ours["submit"]),
            "open": ours["open"],
            "paper study": opening + sum(paper),
            "floor": 21_000 + 10 * sum(4 if byte else 1 for byte in calldata),
            "declared": max(whole_study(make, 3, 10, declared=True)[1]["submit"]),
            "undeclared": max(whole_study(make, 3, 10)[1]["submit"]),
            "product": multiply(n.to_bytes(384), factors).call()[1] // 15,
            "lone product": multiply(n.to_bytes(384), factors[:2]).call()[1],
        }


def gas():
    """Gas"""
    old, new = on_node(None), on_node(ANVIL)

    def row(label, key, beside="", target=""):
        return [label, f"{old[key]:,}", f"{new[key]:,}", beside, target]

    def least(a, b):
        return min(each[a] / each[b] for each in (old, new))

    per_owner, per_study, above = least("paper", "owner"), least("paper study", "study"), new["owner"] / new["floor"]
    bare = new["owner"] / (21_000 + 768 * 40)
    rows = [
        row("The paper's design, per owner", "paper"),
        row("Per owner, `y ~ x`", "owner", f"{per_owner:.1f}× less", verdict(per_owner >= 45, "45×")),
        [
            "The calldata floor of that transaction",
            "",
            f"{new['floor']:,}",
            f"{above:.2f}× above",
            verdict(above <= 1.1, "1.1×"),
        ],
        ["The floor of the ciphertext alone", "", f"{21_000 + 768 * 40:,}", f"{bare:.2f}× above", ""],
        row("The paper's design, 16 owners and the key", "paper study"),
        row(
            "A study of 16 owners, opening included", "study", f"{per_study:.1f}× less", verdict(per_study >= 25, "25×")
        ),
        row("Its opening alone", "open"),
        row(
            "Per owner, 10 predictors of ±1000 with 4 decimals",
            "declared",
            "",
            verdict(max(old["declared"], new["declared"]) <= 130_000, "130,000"),
        ),
        row("Per owner, 10 predictors undeclared", "undeclared"),
        row(
            "Each product mod n², over 16 factors",
            "product",
            "",
            verdict(old["product"] <= 17_000, "17,000 at Shanghai"),
        ),
        row("A lone product, with the final reduction", "lone product"),
    ]
    return [
        "From receipts, at 3072 bits. The baseline, `benchmarks/peers/PaperBaseline.sol`, stores five ciphertexts in "
        "five transactions. The floor is EIP-7623's. Products run in free calls; solidity-BigNumber, which the paper "
        "uses, takes 98,400 gas for one at Shanghai prices, a figure that this run does not measure again.",
        table(["", "Ganache (Shanghai)", "Anvil (Osaka)", "Ratio", "Target"], rows),
    ]


def waiting():
    """An owner's wait"""
    with chain([*ANVIL, "--block-time", str(BLOCK_SECONDS)]) as make:
        world = make()
        baseline = Deployed(world.rpc, PEERS / "PaperBaseline.sol")
        for home in (world.researcher, *world.owners):
            baseline.web3.provider.make_request("anvil_setBalance", [home.card.address, hex(10**18)])
        study = world.open(study_of(1))
        ours = statistics.mean(seconds(lambda i=i: world.submit(study, i, numbers(40, 1, i))) for i in range(3))
        paper = statistics.mean(seconds(lambda: paper_owner(baseline)) for _ in range(3))
    return [
        f"On Anvil with a block every {BLOCK_SECONDS} seconds, from the data to the last receipt. Each wait starts "
        "just after a block, which is the worst case for one transaction. The mean of three owners.",
        table(
            ["veilfit", "The paper's five transactions", "Ratio", "Target"],
            [[timed(ours), timed(paper), f"{paper / ours:.1f}× shorter", verdict(paper / ours >= 4, "4×")]],
        ),
    ]


def paper_tables():
    """The paper's tables"""
    rows = []
    with chain() as make:
        for bits in (2048, 3072):
            first, second = [], []
            for owners in (4, 8, 12, 16):
                world = make(owners=owners)
                study = world.open(study_of(1, key_bits=bits))
                submit = functools.partial(world.submit, study)
                each = [seconds(functools.partial(submit, i, numbers(40, 1, i))) for i in range(owners)]
                first.append(timed(statistics.median(each)))
                second.append(timed(seconds(functools.partial(world.analyze, study))))
            rows += [[f"Timing 1, {bits} bits", *first], [f"Timing 2, {bits} bits", *second]]
    rows += [
        ["The paper's timing 1, 1024 bits", "87.0 s", "86.9 s", "85.8 s", "83.1 s"],
        ["The paper's timing 2, 1024 bits", "2.38 s", "2.38 s", "2.44 s", "2.69 s"],
    ]
    return [
        "Timing 1 is an owner's `submit`, and timing 2 the researcher's `analyze`, through the API on an Anvil that "
        "mines at once. The paper ran on Goerli, so its first timing is mostly the wait for five blocks and the two "
        "are not a like-for-like comparison.",
        table(["Owners", 4, 8, 12, 16], rows),
    ]
