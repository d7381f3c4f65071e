// SPDX-License-Identifier: GPL-3.0-or-later
pragma solidity 0.8.39;

import {BigMod} from "../../contracts/BigMod.sol";

/// @title Exposes BigMod to tests and benchmarks.
contract BigModHarness {
    using BigMod for BigMod.Product;

    /// @return result The product of the factors mod n².
    /// @return gasUsed The gas of the multiplications and the final reduction.
    function multiply(bytes calldata n, bytes[] calldata factors)
        external
        view
        returns (bytes memory result, uint256 gasUsed)
    {
        _dirtyFreeMemory();
        BigMod.Product memory product = BigMod.over(BigMod.squared(n));
        result = new bytes(2 * n.length);
        product.start(factors[0]);
        gasUsed = gasleft();
        for (uint256 i = 1; i < factors.length; ++i) {
            product.multiply(factors[i]);
        }
        product.finish(result, 0);
        gasUsed -= gasleft();
    }

    function _dirtyFreeMemory() private pure {
        assembly {
            for { let i := 0 } lt(i, 0x4000) { i := add(i, 32) } { mstore(add(mload(0x40), i), not(i)) }
        }
    }
}
