"""Providers' limits, in their own words, and nodes that stall. No chain is needed."""

import logging
import socket
import threading

import pytest
from support.proxy import Proxy, Status, error

from veilfit import ChainError
from veilfit.chain.log_search import stated_cap
from veilfit.chain.node import Node, Refused
from veilfit.chain.patience import waiting_at_most
from veilfit.chain.transport import RateLimited

ALCHEMY = (
    "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range. Based on your "
    "parameters, this block range should work: [0x1, 0xa]. Upgrade to PAYG for expanded block range."
)
BESU = "Requested range exceeds maximum RPC range limit"


@pytest.fixture
def provider(monkeypatch, caplog):
    monkeypatch.setattr("veilfit.chain.node.RETRY_SECONDS", 0.0001)
    caplog.set_level(logging.INFO, "veilfit")
    with Proxy(None).serving() as serving:
        yield serving


def always(status, body, headers=None):
    def fault(method, params, forward):
        raise Status(status, body, headers)

    return fault


def logs_unless(is_refused, status, refusal):
    """Each query's one log is its range."""

    def fault(method, params, forward):
        start, end = (int(params[0][key], 16) for key in ("fromBlock", "toBlock"))
        if is_refused(start, end):
            raise Status(status, refusal)
        return {"result": [{"start": start, "end": end}]}

    return fault


def queries_to_search(node, provider, blocks):
    provider.seen.clear()
    ranges = list(node.logs("0x", [], 1, blocks))
    assert [part["start"] for part in ranges] + [blocks + 1] == [1] + [part["end"] + 1 for part in ranges]
    return len(provider.seen)


@pytest.mark.parametrize(
    ("words", "cap"),
    [
        (ALCHEMY, 10),
        ("eth_getLogs is limited to a 10,000 range", 10_000),
        ("range 1000000 exceeds limit of 10000", 10_000),
        ("ranges over 10000 blocks are not supported on free plan", 10_000),
        ("query exceeds max block range 100000", 100_000),
        ("Log response size exceeded. Maximum allowed number of requested blocks is 1000", 1000),
        ("query returned more than 10000 results", None),
        (BESU, None),
    ],
)
def test_a_cap_is_read_from_the_refusal(words, cap):
    assert stated_cap(words) == cap


def test_a_stated_cap_costs_one_refusal_and_a_long_search_shows_progress(provider, caplog, monkeypatch):
    monkeypatch.setattr("veilfit.chain.log_search.PROGRESS_SECONDS", -1)
    provider.faults = [logs_unless(lambda start, end: end - start >= 10, 400, error(ALCHEMY, -32600))]
    node = Node(provider.url)
    assert [queries_to_search(node, provider, blocks) for blocks in (763, 200)] == [78, 20]
    assert "10 of 763 blocks, 10 to a query" in caplog.records[0].getMessage()
    assert [hasattr(caplog.records[end], "is_progress") for end in (0, -1)] == [True, False]


def test_an_unstated_cap_is_found_and_remembered(provider):
    provider.faults = [logs_unless(lambda start, end: end - start > 5000, 200, error(BESU, -32005))]
    node = Node(provider.url)
    assert queries_to_search(node, provider, 200_000) < 75
    assert queries_to_search(node, provider, 6000) == 2


def test_a_cap_on_results_narrows_only_the_dense_blocks(provider):
    refusal = error("query returned more than 10000 results", -32005)
    provider.faults = [logs_unless(lambda start, end: start < 3 and end > start, 200, refusal)]
    assert queries_to_search(Node(provider.url), provider, 100_000) < 50


def test_a_refusal_of_every_range_is_shown_and_teaches_no_cap(provider, caplog):
    node, provider.faults = Node(provider.url), [always(400, error("pruned history unavailable", 4444))]
    with pytest.raises(Refused, match="pruned history unavailable"):
        queries_to_search(node, provider, 100)
    assert "pruned history unavailable" in caplog.text
    provider.faults = [logs_unless(lambda start, end: False, 200, None)]
    assert queries_to_search(node, provider, 100) == 1


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (200, -32005, "project ID request rate exceeded"),
        (429, -32005, "daily request count exceeded, request rate limited"),
        (200, -32007, "100/second request limit reached - reduce calls per second"),
        (200, -32012, "credits limited to 6000/sec"),
    ],
)
def test_a_rate_limit_is_waited_for_and_named_and_splits_no_query(provider, status, code, words):
    node, provider.faults = Node(provider.url), [always(status, error(words, code))]
    with pytest.raises(RateLimited, match=words):
        queries_to_search(node, provider, 100)
    refusals = iter(range(6))
    provider.faults = [logs_unless(lambda start, end: next(refusals, None) is not None, status, error(words, code))]
    assert queries_to_search(node, provider, 100) == 7


@pytest.mark.parametrize(
    ("fault", "cause", "tries"),
    [
        (always(401, b"invalid project id\n"), "HTTP 401: invalid project id. Check --rpc and its API key", 1),
        (always(403, b"<html><title>Web Page Blocked</title><p>Policy"), "HTTP 403: Web Page Blocked.", 1),
        (always(503, error("no backend is healthy")), "HTTP 503: no backend is healthy", 5),
        (always(429, b"", {"Retry-After": "3600"}), "limiting requests", 1),
        (always(307, b"", {"Location": "/elsewhere"}), "follows no redirect", 1),
        (always(200, b"[" * 100_000), "not Ethereum's", 1),
    ],
)
def test_an_endpoints_explanation_is_kept(provider, fault, cause, tries):
    provider.faults = [fault]
    with pytest.raises(ChainError, match=cause):
        Node(provider.url).number("eth_blockNumber")
    assert len(provider.seen) == tries


def test_a_transaction_that_the_node_signs_is_not_sent_twice(provider):
    provider.faults = [always(502, b"")]
    with pytest.raises(ChainError, match="HTTP 502"):
        Node(provider.url).request("eth_sendTransaction", {})
    assert len(provider.seen) == 1


def test_a_node_that_answers_a_byte_at_a_time_is_reported_and_given_up(monkeypatch, caplog):
    monkeypatch.setattr("veilfit.chain.patience.LEAST_SECONDS", 0)
    monkeypatch.setattr("veilfit.chain.transport.FIRST_NOTICE_SECONDS", 0)
    caplog.set_level(logging.INFO, "veilfit")
    is_over = threading.Event()

    def trickle():
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            while not is_over.wait(0.01):
                connection.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as server:
        (trickling := threading.Thread(target=trickle, daemon=True)).start()
        with waiting_at_most(0.3), pytest.raises(ChainError, match="did not answer in"):
            Node(f"http://127.0.0.1:{server.getsockname()[1]}").number("eth_blockNumber")
        is_over.set()
        trickling.join()
    assert "has not answered; still trying" in caplog.text
