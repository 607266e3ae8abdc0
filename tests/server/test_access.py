"""Other sites' pages, and clients that hold a connection without using it."""

import json
from http.client import HTTPConnection

import pytest

from hf_bert_blend.server.sites import Sites

from .. import seams
from .running import serving, until

BODY = '{"texts": ["refund"]}'


@pytest.fixture(scope="module")
def server(router):
    with serving(router, sites=Sites(["Labels.example.com"], ["https://App.example.com:443/"])) as client:
        yield client


@pytest.mark.parametrize(
    ("headers", "advice"),
    [
        ({"Origin": "https://other.example"}, "--allow-origin https://other.example"),
        ({"Origin": "null"}, "--allow-origin null"),
        ({"Origin": "http://localhost:3000", "Host": "localhost:8000"}, "--allow-origin http://localhost:3000"),
        ({"Origin": "http://app.example.com"}, "--allow-origin http://app.example.com"),
        ({"Host": "other.example:8000"}, "--allow-host other.example"),
        ({"Host": "localhost.other.example"}, "--allow-host localhost.other.example"),
        ({"Host": "other.example", "Origin": "http://other.example"}, "--allow-host other.example"),
    ],
)
def test_another_site_is_refused_and_told_the_flag(server, headers, advice):
    for path, body in [("/classify", BODY), ("/file?name=a.txt", "refund"), ("/info", None)]:
        status, content = server.raw(path, body, **headers)
        assert status == 403 and json.loads(content)["error"].endswith(advice)
    assert server.raw("/health", **headers)[0] == 200


@pytest.mark.parametrize(
    "headers",
    [
        *({"Host": host, "Origin": f"http://{host}"} for host in ("localhost:9", "[::1]:9", "192.0.2.1", "router:80")),
        {"Host": "router.default.svc.cluster.local"},
        {"Host": "labels.example.com", "Origin": "https://labels.example.com"},
        # Proxies that rewrite Host.
        {"Origin": "http://labels.example.com"},
        {"Origin": "https://proxy.example.com", "Sec-Fetch-Site": "same-origin"},
    ],
)
def test_our_own_page_a_container_and_a_proxy_are_answered(server, headers):
    assert server.raw("/classify", BODY, **headers)[0] == 200


def test_a_program_on_another_machine_may_call_it_by_any_name_and_a_page_may_not():
    scope = {"method": "POST", "server": ("192.0.2.1", 8000), "headers": [(b"host", b"ml.example.com")]}
    assert Sites().objection(scope) is None
    assert Sites().objection(scope | {"method": "GET"})
    assert Sites().objection(scope | {"headers": [*scope["headers"], (b"origin", b"http://ml.example.com")]})
    assert Sites(["*"]).objection(scope | {"method": "GET"}) is None


@pytest.mark.parametrize("key", [None, "k"])
def test_an_allowed_origin_gets_its_preflight_and_can_read_the_answer(router, key):
    origin = {"Origin": "https://app.example.com"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    with serving(router, key=key, sites=Sites(origins=origin.values())) as server:
        for method, body, headers in [("OPTIONS", None, asking), ("POST", BODY, {"Authorization": "Bearer k"})]:
            connection = HTTPConnection("127.0.0.1", server.port, timeout=60)
            connection.request(method, "/classify", body, origin | headers)
            response = connection.getresponse()
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, origin["Origin"])
            connection.close()
        assert server.raw("/info", Host="ml.example.com", Authorization="Bearer k")[0] == (200 if key else 403)


def test_a_malformed_site_is_refused_at_the_start(router, command):
    assert "such as https://" in command("serve", router, "--allow-origin", "app.example.com").err
    assert "--allow-host takes a name" in command("serve", router, "--allow-host", "*.example.com").err


def until_closed(connection):
    with connection, connection.makefile("rb") as answer:
        return answer.read()


def test_a_silent_connection_is_closed_at_any_stage(server, monkeypatch):
    seams.limit_server(monkeypatch, silent_seconds=0.2)
    head = b" HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"
    starts = [
        b"",
        b"GET /info HT",
        b"GET /health HTTP/1.1\r\n\r\nGET",
        b"POST /" + head,
        b"POST /file?name=a.csv" + head,
    ]
    connections = [server.opened(start) for start in starts]
    assert [until_closed(connection)[9:12] for connection in connections] == [b"", b"", b"200", b"408", b"408"]


def test_endless_headers_are_refused(server, monkeypatch):
    seams.limit_server(monkeypatch, header_bytes=1000)
    assert b"headers are over the limit" in until_closed(server.opened(b"GET / HTTP/1.1\r\nCookie: " + b"a" * 1000))


def test_large_bodies_share_a_limit_that_spares_small_ones(server, monkeypatch):
    seams.limit_server(monkeypatch, bytes_at_once=150_000)
    large = BODY + " " * 100_000
    with server.opened(b"POST / HTTP/1.1\r\nContent-Length: 150001\r\n\r\n" + b" " * 150_000):
        until(lambda: server.raw("/classify", large)[0] == 429)
        assert server.raw("/classify", BODY)[0] == 200
    until(lambda: server.raw("/classify", large)[0] == 200)
