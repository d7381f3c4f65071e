// SPDX-License-Identifier: GPL-3.0-or-later
pragma solidity 0.8.39;

import {BigMod} from "./BigMod.sol";

/// @title Collects signed Paillier ciphertexts and multiplies them mod n².
/// @notice Serves any number of studies and has no admin. Authority comes from EIP-712 signatures,
/// never from the sender, so anyone may pay for any step.
contract Aggregator {
    using BigMod for BigMod.Product;

    /// @dev Signatures are in the 64-byte form of ERC-2098.
    struct Signature {
        bytes32 r;
        bytes32 yParityAndS;
    }

    /// @dev What the researcher signs. Its EIP-712 digest is the study's id.
    struct Study {
        address researcher;
        bytes modulus; // Paillier n, big-endian
        uint8[3] sizes; // ciphertexts per submission in round 1, round 2 and every later round
        uint8 rounds;
        uint16 quorum; // 0 when everyone must submit
        uint40 deadline;
        address[] guardians;
        bytes32 firstPage;
    }

    /// @dev Part of the roster and of the study's text. Pages form a hash chain, so that a study
    /// too large for one transaction is still fixed by one signature.
    struct Page {
        address[] owners;
        bytes text;
        bytes32 next;
    }

    struct Submission {
        uint8 round;
        bytes32 input;
        bytes ciphertexts;
        Signature signature;
    }

    /// @dev Some of a round's submissions, by ascending signer.
    struct Chunk {
        uint8 round;
        bytes32 input;
        address[] signers;
        bytes[] ciphertexts;
    }

    /// @dev One storage slot, since every submission reads it.
    struct State {
        uint120 bound; // the leading bits of n², which settle c < n² for all but 2^-118 of ciphertexts
        uint24 sizes;
        uint8 words; // per ciphertext; 0 for an unknown study
        uint8 rounds;
        uint16 owners;
        uint16 received; // counted in quorum mode only
        uint16 quorum;
        uint40 deadline;
        bool published;
    }

    uint8 public constant RELEASE_ROUND = 255;
    uint256 public constant MAX_OWNERS = 2000;
    uint256 public constant MAX_GUARDIANS = 16;
    /// @dev Keeps a submission under the 128 KiB that nodes admit to their pools.
    uint256 public constant MAX_SUBMISSION_BYTES = 122_880;

    /// @dev Seats are written at opening, because overwriting a slot costs an owner 17,100 gas less.
    bytes32 private constant SEATED = bytes32(uint256(1));
    bytes32 private constant DECLINED = bytes32(uint256(2));

    bytes32 private constant DOMAIN_TYPE =
        keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)");
    bytes32 private constant STUDY_TYPE = keccak256(
        "Study(address researcher,bytes modulus,uint8[3] sizes,uint8 rounds,uint16 quorum,uint40 deadline,"
        "address[] guardians,bytes32 firstPage)"
    );
    bytes32 private constant SUBMISSION_TYPE =
        keccak256("Submission(bytes32 study,uint8 round,bytes32 input,bytes ciphertexts)");
    bytes32 private constant DECLINE_TYPE = keccak256("Decline(bytes32 study)");
    uint256 private constant HALF_CURVE_ORDER = 0x7FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5D576E7357A4501DDFE92F46681B20A0;

    mapping(bytes32 study => State) public states;
    mapping(bytes32 study => bytes32) public modulusHash;
    mapping(bytes32 study => bytes32) public nextPage;
    /// @notice The hash of the owners that a quorum study closed with.
    mapping(bytes32 study => bytes32) public closedSet;
    /// @notice 0, SEATED, DECLINED, or the EIP-712 digest of the signer's submission.
    mapping(bytes32 study => mapping(uint8 round => mapping(address signer => bytes32))) public receipts;

    event Opened(bytes32 indexed study, address indexed researcher);
    event Published(bytes32 indexed study, bytes text);
    event Submitted(
        bytes32 indexed study,
        uint8 indexed round,
        address indexed signer,
        bytes32 input,
        bytes32 r,
        bytes32 yParityAndS,
        bytes ciphertexts
    );
    event Declined(bytes32 indexed study, address indexed signer, bytes32 r, bytes32 yParityAndS);
    event Closed(bytes32 indexed study, address[] included);

    error BadSignature();
    error BadModulus();
    error BadSchedule();
    error BadRoster();
    error AlreadyOpen();
    error UnknownStudy();
    error WrongPage();
    error NotPublished();
    error NotOnRoster();
    error WrongRound();
    error WrongLength();
    error WrongModulus();
    error CiphertextOutOfRange();
    error AlreadySubmitted();
    error AlreadyDeclined();
    error PastDeadline();
    error NotDue();
    error BelowQuorum();
    error AlreadyClosed();
    error WrongSet();
    error NotAscending();
    error NotAsSubmitted();

    /// @notice Registers a study and its first page. It takes submissions once its last page is in.
    function open(Study calldata terms, Signature calldata signature, Page calldata page)
        external
        returns (bytes32 study)
    {
        study = _studyId(terms);
        if (_signer(study, signature.r, signature.yParityAndS) != terms.researcher) revert BadSignature();
        if (states[study].words != 0) revert AlreadyOpen();
        _checkTerms(terms);

        modulusHash[study] = keccak256(terms.modulus);
        for (uint256 i; i < terms.guardians.length; ++i) {
            _seat(study, RELEASE_ROUND, terms.guardians[i]);
        }
        State memory state = State({
            bound: uint120(bytes15(BigMod.squared(terms.modulus))),
            sizes: uint24(terms.sizes[0]) | uint24(terms.sizes[1]) << 8 | uint24(terms.sizes[2]) << 16,
            words: uint8(terms.modulus.length / 16),
            rounds: terms.rounds,
            owners: 0,
            received: 0,
            quorum: terms.quorum,
            deadline: terms.deadline,
            published: false
        });
        emit Opened(study, terms.researcher);
        _addPage(study, state, page, terms.firstPage);
    }

    /// @notice Adds the next page of a study that did not fit in one transaction.
    function publish(bytes32 study, Page calldata page) external {
        _addPage(study, states[study], page, nextPage[study]);
    }

    /// @notice Records an owner's submission, or in RELEASE_ROUND a guardian's release.
    function submit(
        bytes32 study,
        uint8 round,
        bytes32 input,
        bytes calldata ciphertexts,
        bytes32 r,
        bytes32 yParityAndS
    ) external {
        if (!_record(study, round, input, ciphertexts, Signature(r, yParityAndS), "")) revert AlreadySubmitted();
    }

    /// @notice Records several submissions, passing over those already in, so that relays cannot
    /// spoil each other's batches.
    /// @param modulus Empty, unless a ciphertext shares its leading 120 bits with n².
    function submitMany(bytes32 study, Submission[] calldata submissions, bytes calldata modulus) external {
        bytes memory square = modulus.length == 0 ? bytes("") : _checkedSquare(study, modulus);
        for (uint256 i; i < submissions.length; ++i) {
            Submission calldata each = submissions[i];
            _record(study, each.round, each.input, each.ciphertexts, each.signature, square);
        }
    }

    /// @notice Records an owner's word that it will never submit.
    function decline(bytes32 study, Signature calldata signature) external {
        State storage state = _published(study);
        address signer = _signer(_digest(abi.encode(DECLINE_TYPE, study)), signature.r, signature.yParityAndS);
        _requireSeated(receipts[study][1][signer]);

        receipts[study][1][signer] = DECLINED;
        --state.owners;
        emit Declined(study, signer, signature.r, signature.yParityAndS);
    }

    /// @notice Fixes the set of a quorum study, once all are in or the deadline has passed.
    /// @param included Every owner who submitted, in ascending order.
    function close(bytes32 study, address[] calldata included) external {
        State storage state = _published(study);
        if (state.quorum == 0) revert WrongRound();
        if (closedSet[study] != 0) revert AlreadyClosed();
        if (state.received < state.owners && !_isPast(state.deadline)) revert NotDue();
        if (state.received < state.quorum) revert BelowQuorum();
        if (included.length != state.received) revert WrongSet();
        _requireAscending(included);
        for (uint256 i; i < included.length; ++i) {
            if (receipts[study][1][included[i]] <= DECLINED) revert WrongSet();
        }

        closedSet[study] = keccak256(abi.encodePacked(included));
        emit Closed(study, included);
    }

    function receiptsOf(bytes32 study, uint8 round, address[] calldata signers)
        external
        view
        returns (bytes32[] memory found)
    {
        found = new bytes32[](signers.length);
        for (uint256 i; i < signers.length; ++i) {
            found[i] = receipts[study][round][signers[i]];
        }
    }

    /// @notice Multiplies recorded submissions mod n², position by position. Meant for `eth_call`.
    /// @param carry The result of the round's previous chunk, or empty.
    function aggregate(bytes32 study, bytes calldata modulus, Chunk calldata chunk, bytes calldata carry)
        external
        view
        returns (bytes memory)
    {
        if (chunk.signers.length == 0 || chunk.signers.length != chunk.ciphertexts.length) revert WrongLength();
        _requireAscending(chunk.signers);
        for (uint256 i; i < chunk.signers.length; ++i) {
            bytes32 digest = _submissionDigest(study, chunk.round, chunk.input, chunk.ciphertexts[i]);
            if (receipts[study][chunk.round][chunk.signers[i]] != digest) revert NotAsSubmitted();
        }
        return _multiply(_checkedSquare(study, modulus), chunk.ciphertexts, carry);
    }

    function _addPage(bytes32 study, State memory state, Page calldata page, bytes32 expected) private {
        if (keccak256(abi.encodePacked(page.next, keccak256(page.text), page.owners)) != expected) revert WrongPage();
        if (state.owners + page.owners.length > MAX_OWNERS) revert BadRoster();

        for (uint256 i; i < page.owners.length; ++i) {
            _seat(study, 1, page.owners[i]);
        }
        state.owners += uint16(page.owners.length);
        state.published = page.next == 0;
        if (state.published && (state.owners < 3 || state.owners < state.quorum)) revert BadRoster();
        states[study] = state;
        nextPage[study] = page.next;
        emit Published(study, page.text);
    }

    function _seat(bytes32 study, uint8 round, address party) private {
        if (party == address(0) || receipts[study][round][party] != 0) revert BadRoster();
        receipts[study][round][party] = SEATED;
    }

    /// @return False when this very submission is in already.
    function _record(
        bytes32 study,
        uint8 round,
        bytes32 input,
        bytes calldata ciphertexts,
        Signature memory signature,
        bytes memory square
    ) private returns (bool) {
        State storage state = _published(study);
        address signer;
        {
            bytes32 digest = _submissionDigest(study, round, input, ciphertexts);
            signer = _signer(digest, signature.r, signature.yParityAndS);
            mapping(address => bytes32) storage seats = receipts[study][round];
            if (seats[signer] == digest) return false;
            _checkTurn(study, round, input, signer, seats[signer]);
            _checkCiphertexts(state, round, ciphertexts, square);
            seats[signer] = digest;
        }
        if (round == 1 && state.quorum != 0) ++state.received;
        emit Submitted(study, round, signer, input, signature.r, signature.yParityAndS, ciphertexts);
        return true;
    }

    function _checkTurn(bytes32 study, uint8 round, bytes32 input, address signer, bytes32 receipt) private view {
        State storage state = states[study];
        if (round == 1) {
            _requireSeated(receipt);
            if (input != 0) revert WrongRound();
            if (state.quorum != 0 && _isPast(state.deadline)) revert PastDeadline();
        } else if (round == RELEASE_ROUND) {
            _requireSeated(receipt);
            if (input == 0 || input != closedSet[study]) revert WrongSet();
        } else {
            if (round == 0 || round > state.rounds) revert WrongRound();
            if (receipt != 0) revert AlreadySubmitted();
            if (receipts[study][round - 1][signer] <= DECLINED) {
                if (receipts[study][1][signer] == 0) revert NotOnRoster();
                revert WrongRound();
            }
        }
    }

    function _checkCiphertexts(State storage state, uint8 round, bytes calldata ciphertexts, bytes memory square)
        private
        view
    {
        unchecked {
            uint256 width = 32 * uint256(state.words);
            uint256 stage = round == RELEASE_ROUND ? 0 : round > 3 ? 2 : round - 1;
            if (ciphertexts.length != width * uint8(state.sizes >> (8 * stage))) revert WrongLength();
            uint256 bound = state.bound;
            for (uint256 offset; offset < ciphertexts.length; offset += width) {
                uint256 leading = uint120(bytes15(ciphertexts[offset:]));
                if (leading != 0 && leading < bound) continue;
                bytes calldata c = ciphertexts[offset:offset + width];
                bool inRange = leading == 0
                    ? !BigMod.isZero(c)
                    : square.length != 0 && BigMod.isBelow(c, square);
                if (!inRange) revert CiphertextOutOfRange();
            }
        }
    }

    function _multiply(bytes memory square, bytes[] calldata ciphertexts, bytes calldata carry)
        private
        view
        returns (bytes memory result)
    {
        result = new bytes(ciphertexts[0].length);
        if (carry.length != 0 && carry.length != result.length) revert WrongLength();
        BigMod.Product memory product = BigMod.over(square);
        for (uint256 offset; offset < result.length; offset += square.length) {
            product.start(ciphertexts[0][offset:]);
            for (uint256 i = 1; i < ciphertexts.length; ++i) {
                product.multiply(ciphertexts[i][offset:]);
            }
            if (carry.length != 0) {
                bytes calldata carried = carry[offset:offset + square.length];
                if (!BigMod.isBelow(carried, square)) revert CiphertextOutOfRange();
                product.multiply(carried);
            }
            product.finish(result, offset);
        }
    }

    function _checkedSquare(bytes32 study, bytes calldata modulus) private view returns (bytes memory) {
        if (keccak256(modulus) != modulusHash[study]) revert WrongModulus();
        return BigMod.squared(modulus);
    }

    function _published(bytes32 study) private view returns (State storage state) {
        state = states[study];
        if (state.published) return state;
        if (state.words == 0) revert UnknownStudy();
        revert NotPublished();
    }

    function _isPast(uint40 deadline) private view returns (bool) {
        // solhint-disable-next-line not-rely-on-time
        return block.timestamp > deadline;
    }

    function _checkTerms(Study calldata terms) private view {
        bytes calldata n = terms.modulus;
        if ((n.length != 256 && n.length != 384) || n[0] < 0x80 || n[n.length - 1] & 0x01 == 0) revert BadModulus();
        if (terms.rounds == 0 || terms.rounds == RELEASE_ROUND) revert BadSchedule();
        for (uint256 stage; stage < 3 && stage < terms.rounds; ++stage) {
            uint256 size = terms.sizes[stage];
            if (size == 0 || size * 2 * n.length > MAX_SUBMISSION_BYTES) revert BadSchedule();
        }
        if (terms.quorum == 0) {
            if (terms.deadline != 0 || terms.guardians.length != 0) revert BadSchedule();
        } else {
            if (terms.quorum < 3 || terms.rounds != 1) revert BadSchedule();
            if (terms.guardians.length == 0 || terms.guardians.length > MAX_GUARDIANS) revert BadRoster();
            if (_isPast(terms.deadline)) revert PastDeadline();
        }
    }

    function _studyId(Study calldata terms) private view returns (bytes32) {
        // EIP-712 hashes arrays as their members padded to 32 bytes, which is what encodePacked gives.
        return _digest(
            abi.encode(
                STUDY_TYPE,
                terms.researcher,
                keccak256(terms.modulus),
                keccak256(abi.encodePacked(terms.sizes)),
                terms.rounds,
                terms.quorum,
                terms.deadline,
                keccak256(abi.encodePacked(terms.guardians)),
                terms.firstPage
            )
        );
    }

    function _submissionDigest(bytes32 study, uint8 round, bytes32 input, bytes calldata ciphertexts)
        private
        view
        returns (bytes32)
    {
        return _digest(abi.encode(SUBMISSION_TYPE, study, round, input, keccak256(ciphertexts)));
    }

    function _digest(bytes memory encoded) private view returns (bytes32) {
        bytes32 domain = keccak256(abi.encode(DOMAIN_TYPE, keccak256("veilfit"), keccak256("1"), block.chainid, this));
        return keccak256(abi.encodePacked("\x19\x01", domain, keccak256(encoded)));
    }

    function _signer(bytes32 digest, bytes32 r, bytes32 yParityAndS) private pure returns (address signer) {
        uint256 s = uint256(yParityAndS) & (type(uint256).max >> 1);
        signer = ecrecover(digest, 27 + uint8(uint256(yParityAndS) >> 255), r, bytes32(s));
        if (s > HALF_CURVE_ORDER || signer == address(0)) revert BadSignature();
    }

    function _requireSeated(bytes32 receipt) private pure {
        if (receipt == SEATED) return;
        if (receipt == 0) revert NotOnRoster();
        if (receipt == DECLINED) revert AlreadyDeclined();
        revert AlreadySubmitted();
    }

    function _requireAscending(address[] calldata parties) private pure {
        for (uint256 i = 1; i < parties.length; ++i) {
            if (parties[i - 1] >= parties[i]) revert NotAscending();
        }
    }
}
