"""What a healthy broker never sends."""

import logging

import httpx
import pytest

from amp_cli.client import http as link_module
from amp_cli.client.http import Link
from amp_cli.client.retry import Patience
from amp_cli.errors import BrokerError, ConfigError, Paused, Unreachable
from amp_cli.testing import FakeClock

URL, TOKEN = "https://broker.example", "T" * 22


@pytest.fixture
def link():
    return Link(URL, headers={"X-API-Key": "k"}, settings={}, patience=Patience(clock=FakeClock()))


@pytest.mark.parametrize("status", [401, 403, 404, 409, 422])
def test_a_refusal_is_never_retried_and_never_shows_the_token(link, respx_mock, status):
    route = respx_mock.get().respond(status, json={"detail": f"pending_human {TOKEN}"})
    with pytest.raises((BrokerError, Paused)) as raised:
        link.call("GET", f"/channels/{TOKEN}", dict)
    assert route.call_count == 1
    assert TOKEN not in raised.value.message


def test_a_redirect_is_not_followed(link, respx_mock):
    elsewhere = f"https://elsewhere.example/channels/{TOKEN}"
    route = respx_mock.get().respond(307, headers={"Location": elsewhere})
    with pytest.raises(BrokerError, match=r"redirects to https://elsewhere\S*/channels/<token>"):
        link.call("GET", "/", dict)
    assert route.call_count == 1


@pytest.mark.parametrize("status", [200, 502])
def test_a_proxys_page_is_named_and_not_quoted(link, respx_mock, status):
    respx_mock.get().respond(status, html="<html>Sign in</html>")
    with pytest.raises(Unreachable, match="a web page") as raised:
        link.call("GET", "/", dict)
    assert "<html>" not in raised.value.message


def test_broken_json_is_asked_for_again(link, respx_mock):
    respx_mock.get().side_effect = [httpx.Response(200, text='{"a"'), httpx.Response(200, json={})]
    assert link.call("GET", "/", dict) == {}


def test_an_endless_answer_is_cut_off(link, respx_mock, monkeypatch):
    monkeypatch.setattr(link_module, "MAX_RESPONSE_BYTES", 1 << 20)
    respx_mock.get().mock(return_value=httpx.Response(200, content=[b" " * 65536] * 32))
    with pytest.raises(BrokerError, match="over the limit"):
        link.call("GET", "/", dict)


def test_retry_after_may_be_a_date_and_longer_than_we_wait(link, respx_mock):
    route = respx_mock.get().respond(429, headers={"Retry-After": "Tue, 01 Jan 2030 00:10:00 GMT"})
    with pytest.raises(Unreachable) as raised:
        link.call("GET", "/", dict)
    assert (route.call_count, "600 seconds" in raised.value.hint) == (1, True)


def test_plain_http_beyond_loopback_needs_leave_for_that_very_broker():
    for settings in ({}, {"AMP_ALLOW_HTTP": "http://other.example"}):
        with pytest.raises(ConfigError, match="plain HTTP"):
            Link("http://lan.example:9800", settings=settings)
    Link("http://lan.example:9800", settings={"AMP_ALLOW_HTTP": "http://LAN.example:9800/"}).close()


def test_httpx_logs_no_token(link, respx_mock, caplog):
    respx_mock.get().respond(json={})
    with caplog.at_level(logging.DEBUG):
        link.call("GET", f"/channels/{TOKEN}/messages", dict)
    assert "/channels/<token>/messages" in caplog.text
    assert TOKEN not in caplog.text


def test_an_answer_that_trickles_in_is_given_up(link, respx_mock, monkeypatch):
    monkeypatch.setattr(link_module, "MAX_READING_SECONDS", -1)
    respx_mock.get().respond(json={})
    with pytest.raises(Unreachable, match="trickles"):
        link.call("GET", "/", dict)
