// SPDX-License-Identifier: GPL-3.0-or-later
pragma solidity 0.8.39;

/// @title The storage pattern of Mutlu, Kurt Peker and Selçuk (2023), as a baseline for gas.
/// @notice The key is stored, and each of an owner's five sums is stored by a transaction of its own.
contract PaperBaseline {
    bytes public publicKey;
    bytes[][5] public sums;

    function publish(bytes calldata n) external {
        publicKey = n;
    }

    function submit(uint256 which, bytes calldata ciphertext) external {
        sums[which].push(ciphertext);
    }
}
