"""Deploy the aggregator with Brownie: `brownie run scripts/deploy.py --network ganache-cli`.

On a live network, name an account of Brownie's own keystore:
`brownie run scripts/deploy.py main ACCOUNT --network sepolia`.
"""

from brownie import Aggregator, accounts

from veilfit.chain.contract import artifact


def main(account: str | None = None):
    sender = accounts.load(account) if account else accounts[0]
    # veilfit talks only to the exact code that it ships, and Brownie's build appends metadata to that.
    receipt = sender.transfer(data=artifact()["bytecode"])
    print(f"Deployed at {receipt.contract_address}. Pass it to `veilfit open --contract`.")
    return Aggregator.at(receipt.contract_address)
