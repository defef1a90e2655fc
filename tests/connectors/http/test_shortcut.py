"""An ordinary decision is answered without ASGI, and a client can tell no difference."""

import json
import socket
from contextlib import closing
from http.client import HTTPResponse

import pytest

from tests.harness.payments import UNTRAINED, payment


@pytest.fixture(scope="module")
def port(serve_for_all):
    return serve_for_all(**UNTRAINED).answering().port


@pytest.fixture
def client(port):
    with closing(socket.create_connection(("127.0.0.1", port), 60)) as connection:
        yield connection


def request(record, *headers, path="/v1/decisions"):
    body = json.dumps(record)
    head = [f"POST {path} HTTP/1.1", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*head, "", body]).encode()


def reply(client):
    """Reads one response, and no byte of the next."""
    response = HTTPResponse(client)
    response.fp = client.makefile("rb", buffering=0)
    response.begin()
    body = b""
    while part := response.read(1):
        body += part
    headers = {name.lower(): value for name, value in response.getheaders() if name != "date"}
    return response.status, headers, json.loads(body)


@pytest.mark.parametrize(
    ("record", "headers"),
    [(payment(0), []), ({"id": "x"}, []), ([payment(1)], []), (payment(2), ["Origin: elsewhere"])],
)
def test_it_gives_the_same_response_as_the_usual_way(client, record, headers):
    client.sendall(request(record, *headers))
    direct = reply(client)
    client.sendall(request(record, *headers, path="/v1/decisions?"))
    assert reply(client) == direct


def test_requests_that_are_pipelined_or_come_in_pieces_are_answered_in_order(client):
    data = b"".join(request(payment(n)) for n in range(10, 15))
    client.sendall(data[:-5])
    ids = [reply(client)[2]["id"] for _ in range(4)]
    client.sendall(data[-5:] + request(payment(15), "Connection: close"))
    ids += [reply(client)[2]["id"] for _ in range(2)]
    assert ids == list(map(str, range(10, 16)))
    assert client.recv(1) == b""


def test_it_closes_a_connection_when_asked_to(client):
    client.sendall(request(payment(20), "Connection: close"))
    status, headers, _ = reply(client)
    assert (status, headers["connection"], client.recv(1)) == (200, "close", b"")
