"""Compile the aggregator into the artifact that the package ships."""

import json
from pathlib import Path
from typing import Any

import solcx

ROOT = Path(__file__).resolve().parent.parent
SOLC = ROOT / "scripts" / "solc" / "solc-v0.8.39"
ARTIFACT = ROOT / "src" / "veilfit" / "chain" / "Aggregator.json"


def standard_input(*extra: Path) -> dict[str, Any]:
    """The compiler's input. brownie-config.yaml holds the same settings."""
    paths = [*sorted((ROOT / "contracts").glob("*.sol")), *extra]
    outputs = ["abi", "evm.bytecode.object", "evm.deployedBytecode.object"]
    return {
        "language": "Solidity",
        "sources": {path.relative_to(ROOT).as_posix(): {"content": path.read_text("utf-8")} for path in paths},
        "settings": {
            # Ganache knows no later rules.
            "evmVersion": "shanghai",
            "optimizer": {"enabled": True, "runs": 10_000},
            # Clients recognise the contract by its code, which a comment must not change.
            "metadata": {"appendCBOR": False},
            "outputSelection": {"*": {"*": outputs}},
        },
    }


def compile_contract(path: Path) -> dict[str, Any]:
    """The ABI and code of the contract that is named after its file."""
    output = solcx.compile_standard(standard_input(path), solc_binary=SOLC)
    contract = output["contracts"][path.relative_to(ROOT).as_posix()][path.stem]
    return {
        "abi": contract["abi"],
        "bytecode": "0x" + contract["evm"]["bytecode"]["object"],
        "runtime": "0x" + contract["evm"]["deployedBytecode"]["object"],
    }


if __name__ == "__main__":
    artifact = compile_contract(ROOT / "contracts" / "Aggregator.sol")
    ARTIFACT.write_text(json.dumps(artifact, indent=1) + "\n", "utf-8")
