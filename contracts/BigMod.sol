// SPDX-License-Identifier: GPL-3.0-or-later
pragma solidity 0.8.39;

/// @title Products of large numbers modulo an odd modulus m.
/// @dev Numbers are big-endian and as long as m, which is a multiple of 64 bytes. MODEXP can square
/// but not multiply, so each step takes 4ab = (a+b)² − (a−b)², and the fours are divided out later.
library BigMod {
    /// @dev A running product, worth ±value / 2^shift, with scratch memory that every step reuses.
    struct Product {
        bytes value;
        bool negative;
        uint256 shift;
        bytes modulus;
        uint256 inverse; // of m, mod 2^256
        bytes other;
        bytes sumRequest;
        bytes distanceRequest;
    }

    /// @dev The most that one pass of `_divide` removes.
    uint256 private constant MAX_SHIFT = 254;

    error ModExpFailed();

    /// @notice n², twice as long as n.
    function squared(bytes calldata n) internal view returns (bytes memory square) {
        // n² < 2^(16·length) − 1, so a modulus of all ones reduces nothing.
        square = new bytes(2 * n.length);
        assembly ("memory-safe") {
            for { let offset := mload(square) } offset { offset := sub(offset, 32) } {
                mstore(add(square, offset), not(0))
            }
        }
        _square(_request(n, square), square);
    }

    function over(bytes memory modulus) internal pure returns (Product memory product) {
        product.value = new bytes(modulus.length);
        product.modulus = modulus;
        product.other = new bytes(modulus.length);
        product.sumRequest = _request(new bytes(modulus.length + 32), modulus);
        product.distanceRequest = _request(product.other, modulus);

        uint256 inverse;
        assembly ("memory-safe") {
            // An odd number is its own inverse to 3 bits, and each Newton step doubles them.
            let low := mload(add(modulus, mload(modulus)))
            inverse := low
            for { let bits := 3 } lt(bits, 256) { bits := add(bits, bits) } {
                inverse := mul(inverse, sub(2, mul(low, inverse)))
            }
        }
        product.inverse = inverse;
    }

    /// @dev Reads one number from the start of `first`. It must be below m.
    function start(Product memory product, bytes calldata first) internal pure {
        _load(product.value, first);
        product.negative = false;
        product.shift = 0;
    }

    /// @dev Reads one number from the start of `factor`. It must be below m.
    function multiply(Product memory product, bytes calldata factor) internal view {
        if (product.shift == MAX_SHIFT) _divide(product);
        (bytes memory a, bytes memory b) = (product.value, product.other);
        _load(b, factor);
        _sumAndDistance(a, b, product.sumRequest, product.distanceRequest);
        _square(product.sumRequest, a);
        _square(product.distanceRequest, b);
        product.negative = product.negative != _distance(a, b, a);
        product.shift += 2;
    }

    /// @notice Writes the product, reduced to [0, m), into `out` at `offset`.
    function finish(Product memory product, bytes memory out, uint256 offset) internal pure {
        bytes memory value = product.value;
        assert(offset + value.length <= out.length);
        if (product.shift != 0) _divide(product);
        if (product.negative && !isZero(value)) _distance(product.modulus, value, value);
        product.negative = false;
        assembly ("memory-safe") {
            out := add(out, offset)
            for { let i := mload(value) } i { i := sub(i, 32) } { mstore(add(out, i), mload(add(value, i))) }
        }
    }

    function isZero(bytes memory a) internal pure returns (bool zero) {
        assembly ("memory-safe") {
            let i := mload(a)
            for {} and(gt(i, 0), iszero(mload(add(a, i)))) {} { i := sub(i, 32) }
            zero := iszero(i)
        }
    }

    function isBelow(bytes memory a, bytes memory b) internal pure returns (bool below) {
        assembly ("memory-safe") {
            let i := 32
            for {} and(lt(i, mload(a)), eq(mload(add(a, i)), mload(add(b, i)))) {} { i := add(i, 32) }
            below := lt(mload(add(a, i)), mload(add(b, i)))
        }
    }

    function _load(bytes memory target, bytes calldata source) private pure {
        assembly ("memory-safe") {
            calldatacopy(add(target, 32), source.offset, mload(target))
        }
    }

    /// @dev MODEXP's input (EIP-198), by offset from the array's length word:
    /// | 0x20        | 0x40            | 0x60           | 0x80 | then        | then    |
    /// | base length | exponent length | modulus length | base | exponent, 2 | modulus |
    function _request(bytes memory base, bytes memory modulus) private pure returns (bytes memory) {
        return abi.encodePacked(base.length, uint256(32), modulus.length, base, uint256(2), modulus);
    }

    function _square(bytes memory request, bytes memory out) private view {
        bool done;
        assembly ("memory-safe") {
            done := staticcall(gas(), 0x05, add(request, 32), mload(request), add(out, 32), mload(out))
            // A chain without the precompile answers with success and no data.
            done := and(done, eq(returndatasize(), mload(out)))
        }
        if (!done) revert ModExpFailed();
    }

    /// @dev Writes a + b (one word longer) and |a − b| as the bases of two requests.
    function _sumAndDistance(bytes memory a, bytes memory b, bytes memory sum, bytes memory distance) private pure {
        if (isBelow(a, b)) (a, b) = (b, a);
        assembly ("memory-safe") {
            sum := add(sum, 0x80)
            distance := add(distance, 0x60)
            let carry := 0
            let borrow := 0
            for { let i := mload(a) } i { i := sub(i, 32) } {
                let x := mload(add(a, i))
                let y := mload(add(b, i))
                let z := add(add(x, y), carry)
                mstore(add(sum, i), z)
                carry := or(lt(add(x, y), x), lt(z, carry))
                z := sub(x, y)
                mstore(add(distance, i), sub(z, borrow))
                borrow := or(lt(x, y), lt(z, borrow))
            }
            mstore(sum, carry)
        }
    }

    /// @dev out = |a − b|; `out` may be either operand.
    function _distance(bytes memory a, bytes memory b, bytes memory out) private pure returns (bool swapped) {
        swapped = isBelow(a, b);
        if (swapped) (a, b) = (b, a);
        assembly ("memory-safe") {
            let borrow := 0
            for { let i := mload(a) } i { i := sub(i, 32) } {
                let y := add(mload(add(b, i)), borrow)
                let x := mload(add(a, i))
                borrow := or(lt(x, y), lt(y, borrow))
                mstore(add(out, i), sub(x, y))
            }
        }
    }

    /// @dev Montgomery's reduction: adds the multiple t·m that clears the low `shift` bits, and drops them.
    function _divide(Product memory product) private pure {
        (bytes memory value, bytes memory m) = (product.value, product.modulus);
        (uint256 shift, uint256 t) = (product.shift, product.inverse);
        product.shift = 0;
        uint256 mask = (1 << shift) - 1;
        assembly ("memory-safe") {
            t := and(mul(sub(0, mload(add(value, mload(m)))), t), mask)
            let carry := 0
            let below := 0
            for { let i := mload(m) } i { i := sub(i, 32) } {
                // The 512-bit product of two words, from its residues mod 2^256 and mod 2^256 − 1.
                let low := mul(mload(add(m, i)), t)
                let high := mulmod(mload(add(m, i)), t, not(0))
                high := sub(sub(high, low), lt(high, low))
                low := add(low, carry)
                high := add(high, lt(low, carry))
                let word := add(low, mload(add(value, i)))
                carry := add(high, lt(word, low))
                if lt(i, mload(m)) {
                    mstore(add(add(value, i), 32), or(shr(shift, below), shl(sub(256, shift), word)))
                }
                below := word
            }
            mstore(add(value, 32), or(shr(shift, below), shl(sub(256, shift), carry)))
        }
    }
}
