"""The contract driven by plain web3 and eth-account, sharing nothing with the package's own client."""

import contextlib
import itertools
import secrets

import pytest
from eth_abi import encode
from eth_account import Account
from eth_account.messages import encode_typed_data
from eth_utils import keccak
from web3 import Web3
from web3.middleware import AttributeDictMiddleware

from veilfit.chain.contract import artifact

ZERO = bytes(32)
RELEASE = 255
TYPES = {
    "Study": "address researcher,bytes modulus,uint8[3] sizes,uint8 rounds,uint16 quorum,uint40 deadline,"
    "address[] guardians,bytes32 firstPage",
    "Submission": "bytes32 study,uint8 round,bytes32 input,bytes ciphertexts",
    "Decline": "bytes32 study",
}
_keys = itertools.count(1)


def accounts(count):
    """In ascending order of address."""
    found = [Account.from_key(keccak(next(_keys))) for _ in range(count)]
    return sorted(found, key=lambda account: int(account.address, 16))


def page_hash(page):
    owners, text, following = page
    return keccak(following + keccak(text) + b"".join(encode(["address"], [owner]) for owner in owners))


@contextlib.contextmanager
def refused(name):
    with pytest.raises(Exception, match=keccak(text=f"{name}()")[:4].hex()):
        yield


class Raw:
    def __init__(self, url, address):
        self.web3 = Web3(Web3.HTTPProvider(url), middleware=[AttributeDictMiddleware])
        self.contract = self.web3.eth.contract(address, abi=artifact()["abi"])
        self.call = self.contract.functions
        self.domain = {
            "name": "veilfit",
            "version": "1",
            "chainId": self.web3.eth.chain_id,
            "verifyingContract": address,
        }
        self.payer = self.web3.eth.accounts[0]

    def sign(self, account, kind, *values, **domain):
        """The digest, and the signature in ERC-2098's form."""
        fields = [dict(zip(("type", "name"), each.split(), strict=True)) for each in TYPES[kind].split(",")]
        message = {field["name"]: value for field, value in zip(fields, values, strict=True)}
        signed = account.sign_message(encode_typed_data(self.domain | domain, {kind: fields}, message))
        return bytes(signed.message_hash), (signed.r.to_bytes(32), (signed.s | (signed.v - 27) << 255).to_bytes(32))

    def send(self, function, *arguments):
        transaction = {"from": self.payer, "to": self.contract.address}
        transaction["data"] = self.contract.encode_abi(function, arguments)
        self.web3.eth.call(transaction)
        sent = self.web3.eth.send_transaction(transaction | {"gas": 2**24})
        receipt = self.web3.eth.wait_for_transaction_receipt(sent, poll_latency=0.005)
        assert receipt.status == 1
        return receipt

    def now(self):
        return self.web3.eth.get_block("latest").timestamp

    def skip(self, seconds):
        self.web3.provider.make_request("evm_increaseTime", [seconds])
        self.web3.provider.make_request("evm_mine", [])


class RawStudy:
    def __init__(self, raw, n=(1 << 2047) + 12345, owners=3, guardians=0, following=ZERO, **terms):
        self.raw, self.n, self.width = raw, n, (n.bit_length() + 7) // 8 * 2
        self.researcher, self.owners, self.guardians = accounts(1)[0], accounts(owners), accounts(guardians)
        self.page = (terms.pop("roster", [each.address for each in self.owners]), secrets.token_bytes(8), following)
        defaults = {
            "researcher": self.researcher.address,
            "modulus": n.to_bytes(self.width // 2),
            "sizes": [1, 0, 0],
            "rounds": 1,
            "quorum": 3 if guardians else 0,
            "deadline": raw.now() + 1000 if guardians else 0,
            "guardians": [each.address for each in self.guardians],
            "firstPage": page_hash(self.page),
        }
        self.terms = tuple((defaults | terms).values())
        self.modulus = self.terms[1]
        self.id, self.signature = raw.sign(self.researcher, "Study", *self.terms)

    def open(self):
        self.raw.send("open", self.terms, self.signature, self.page)
        return self

    def blob(self, numbers):
        return b"".join(number.to_bytes(self.width) for number in numbers)

    def signed(self, account, numbers=(5,), round=1, input=ZERO, **domain):
        blob = self.blob(numbers)
        return round, input, blob, self.raw.sign(account, "Submission", self.id, round, input, blob, **domain)[1]

    def send(self, submission):
        return self.raw.send("submit", self.id, *submission[:3], *submission[3])

    def submit(self, account, *arguments, **options):
        return self.send(self.signed(account, *arguments, **options))

    def decline(self, account):
        return self.raw.send("decline", self.id, self.raw.sign(account, "Decline", self.id)[1])

    def close(self, included):
        self.raw.send("close", self.id, [each.address for each in included])
        return self.raw.call.closedSet(self.id).call()

    def aggregate(self, signers, rows, carry=b"", modulus=None, round=1):
        chunk = (round, ZERO, [each.address for each in signers], [self.blob(row) for row in rows])
        blob = self.raw.call.aggregate(self.id, modulus or self.modulus, chunk, carry).call({"gas": 2**24})
        return [int.from_bytes(blob[at : at + self.width]) for at in range(0, len(blob), self.width)]
