"""Proxies and inspected TLS. Only the proxy, on loopback, is ever asked for the made-up host."""

import ipaddress
import os
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.proxy import Proxy

from veilfit import ChainError
from veilfit.chain.node import Node


@pytest.fixture(autouse=True)
def _plain_network(monkeypatch):
    monkeypatch.setattr("veilfit.chain.node.RETRY_SECONDS", 0.0001)
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


def chain_five():
    node = Proxy(None)
    node.faults = [lambda method, params, forward: {"result": "0x5"}]
    return node


@pytest.fixture
def squid(monkeypatch):
    """A proxy that wants a login, and the requests that it has had."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(407, "Proxy Authentication Required")

        do_POST = do_CONNECT

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://ann:hunter2@127.0.0.1:{server.server_port}")
        yield asked
        server.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_never_goes_to_a_proxy(squid, host):
    with chain_five().serving() as node:
        assert (Node(node.url.replace("127.0.0.1", host)).chain_id, squid) == (5, [])


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_a_login_is_named_and_asked_once(squid, scheme):
    with pytest.raises(ChainError, match=rf"proxy at 127.0.0.1:\d+ .*HTTP 407.*{scheme.upper()}_PROXY") as caught:
        _ = Node(f"{scheme}://node.invalid").chain_id
    assert "hunter2" not in str(caught.value)
    # More tries with a wrong password could lock the user's account.
    assert len(squid) == 1


def test_a_proxy_that_is_down_is_named(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ChainError, match=r"proxy at 127.0.0.1:\d+ does not answer"):
            _ = Node("https://node.invalid").chain_id


@pytest.fixture
def inspected(tmp_path):
    """A node's URL, behind the certificate in hospital.pem."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Hospital")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "hospital.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "hospital.pem", tmp_path / "key.pem")
    with chain_five().serving(context) as node:
        yield node.url


# OpenSSL finds the system's store through SSL_CERT_FILE, which requests alone ignores.
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_is_refused_by_name_until_it_is_trusted(inspected, tmp_path, monkeypatch, variable):
    with pytest.raises(ChainError, match=r"does not trust the certificate .*self.signed"):
        _ = Node(inspected).chain_id
    monkeypatch.setenv(variable, str(tmp_path / "hospital.pem"))
    assert Node(inspected).chain_id == 5
    with pytest.raises(ChainError, match="mismatch"):
        _ = Node(inspected.replace("127.0.0.1", "localhost")).chain_id


def test_a_missing_bundle_is_named(inspected, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
    with pytest.raises(ChainError, match="REQUESTS_CA_BUNDLE"):
        _ = Node(inspected).chain_id
