"""The ways in which real endpoints fail. Each takes the proxy, a seeded generator and the parties' keys."""

import copy
import time

from eth_account import Account
from eth_account.typed_transactions import TypedTransaction
from hexbytes import HexBytes

from support.proxy import Hangup, Status, error

SEND = "eth_sendRawTransaction"
TIMEOUT = 0.5


def sometimes(rng, chance, fault, only=None):
    def wrapped(method, params, forward):
        return fault(method, params, forward) if only in (None, method) and rng.random() < chance else forward()

    return wrapped


def answering(method_name, reply):
    return lambda method, params, forward: reply if method == method_name else forward()


def pruned_states(proxy, kept):
    def fault(method, params, forward):
        is_historical = method in ("eth_call", "eth_getCode", "eth_getTransactionCount") and params[-1][:2] == "0x"
        if is_historical and int(params[-1], 16) <= int(proxy.ask("eth_blockNumber"), 16) - kept:
            return error("missing trie node 5f3a (path ) state 0x5f3a is not available")
        return forward()

    return fault


def timeouts(proxy, rng, keys):
    def fault(method, params, forward):
        reply = forward()
        time.sleep(TIMEOUT * 1.2)
        return reply

    return sometimes(rng, 0.01, fault)


def http_errors(proxy, rng, keys):
    def fault(method, params, forward):
        raise Status(rng.choice([429, 500, 502, 503]))

    return sometimes(rng, rng.choice([0.1, 0.45]), fault)


def rpc_errors(proxy, rng, keys):
    replies = [error("rate limit exceeded", -32005), {"result": None}, {"result": "0x"}, {"result": {"odd": 1}}]
    return sometimes(rng, 0.03, lambda method, params, forward: rng.choice(replies))


def lost_replies(proxy, rng, keys):
    def fault(method, params, forward):
        forward()
        raise Hangup

    return sometimes(rng, 0.7, fault, SEND)


def capped_ranges(proxy, rng, keys, most=None):
    most = most or rng.choice([20, 50])

    def fault(method, params, forward):
        if method == "eth_getLogs" and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= most:
            return error(f"block range is too wide (maximum {most})", -32602)
        return forward()

    return fault


def capped_results(proxy, rng, keys):
    is_silent = rng.random() < 0.5

    def fault(method, params, forward):
        reply = forward()
        if method == "eth_getLogs" and len(reply.get("result", ())) > 1:
            return {"result": reply["result"][:1]} if is_silent else error("query returned more than 1 results", -32005)
        return reply

    return fault


def lagging(proxy, rng, keys):
    def fault(method, params, forward):
        behind = hex(max(int(proxy.ask("eth_blockNumber"), 16) - 2, 0))
        if method in ("eth_blockNumber", "eth_getTransactionReceipt"):
            return {"result": behind if method == "eth_blockNumber" else None}
        return forward([behind if each in ("latest", "pending") else each for each in params])

    return sometimes(rng, 0.25, fault)


def pruned_logs(proxy, rng, keys):
    reply = rng.choice([{"result": []}, error("pruned history unavailable", 4444)])
    return lambda method, params, forward: reply if method == "eth_getLogs" else forward()


def fee_spikes(proxy, rng, keys):
    def fault(method, params, forward):
        offered = TypedTransaction.from_bytes(HexBytes(params[0])).as_dict()["maxFeePerGas"]
        proxy.ask("anvil_setNextBlockBaseFeePerGas", hex(min(2 * offered, 10**11)))
        proxy.ask("evm_mine")
        return forward()

    return sometimes(rng, 0.3, fault, SEND)


def nonce_clashes(proxy, rng, keys):
    def fault(method, params, forward):
        sent, sender = (
            TypedTransaction.from_bytes(HexBytes(params[0])).as_dict(),
            Account.recover_transaction(params[0]),
        )
        other = {key: sent[key] for key in ("nonce", "chainId", "maxFeePerGas", "maxPriorityFeePerGas")}
        signed = Account.sign_transaction(other | {"to": sender, "gas": 21_000}, keys[sender])
        forward([signed.raw_transaction.to_0x_hex()])
        return forward()

    return sometimes(rng, 0.4, fault, SEND)


def reorgs(proxy, rng, keys):
    undo = {}

    def between_blocks(*request):
        # In the middle of mining, Anvil's snapshots keep a transaction's effects and lose its block.
        for _ in range(40):
            if proxy.ask("txpool_status")["pending"] == "0x0":
                break
            time.sleep(0.005)
        return proxy.ask(*request)

    def fault(method, params, forward):
        if undo and (undo.update(wait=undo["wait"] - 1) or undo["wait"] <= 0):
            between_blocks("evm_revert", undo.pop("snapshot"))
            undo.clear()
        elif not undo and method == SEND and rng.random() < 0.3:
            undo.update(snapshot=between_blocks("evm_snapshot"), wait=rng.randrange(1, 25))
        return forward()

    return fault


def consortium_headers(proxy, rng, keys):
    def fault(method, params, forward):
        reply = forward()
        if method == "eth_getBlockByNumber" and isinstance(reply.get("result"), dict) and "hash" in reply["result"]:
            reply["result"]["extraData"] = "0x" + "ab" * 97
        return reply

    return fault


def wrong_chain(proxy, rng, keys):
    return sometimes(rng, 0.3, lambda method, params, forward: {"result": "0x5"}, "eth_chainId")


def other_code(proxy, rng, keys):
    return sometimes(rng, 0.3, lambda method, params, forward: {"result": "0x6001"}, "eth_getCode")


def forged_logs(proxy, rng, keys):
    def fault(method, params, forward):
        reply = forward()
        if method != "eth_getLogs" or not isinstance(reply.get("result"), list):
            return reply
        forgeries = copy.deepcopy(reply["result"])
        for each in forgeries:
            flipped = each["data"][:-2] + ("00" if each["data"][-2:] != "00" else "01")
            each |= rng.choice([{"data": flipped}, {"data": "0x12"}, {"topics": []}, {"topics": each["topics"][::-1]}])
        return {"result": [*forgeries, *(reply["result"] * rng.randrange(3)), "junk"]}

    return fault


ALL = [
    timeouts,
    http_errors,
    rpc_errors,
    lost_replies,
    capped_ranges,
    capped_results,
    lagging,
    pruned_logs,
    fee_spikes,
    nonce_clashes,
    reorgs,
    consortium_headers,
    wrong_chain,
    other_code,
    forged_logs,
]
