"""The token guard, around an application that returns the path that it was given."""

import threading
from contextlib import contextmanager
from http.cookies import SimpleCookie
from urllib.parse import urljoin, urlsplit

import pytest
from werkzeug.serving import make_server
from werkzeug.test import Client
from werkzeug.wrappers import Request, Response

from collector.web.guard import TokenGuard
from tests.testbed.browser import running_browser


@Request.application
def echo(request):
    return Response(f"{request.script_root} {request.path}")


class Guarded:
    def __init__(self):
        guard = TokenGuard(echo)
        self.client = Client(guard, use_cookies=False)
        self.token = guard.login_path.partition("=")[2]
        self.login = self.client.get(guard.login_path)
        self.home = self.login.location
        self.cookie = self.login.headers["Set-Cookie"].partition(";")[0]

    def get(self, path, query="", **environ):
        """Send the path and the query unchanged."""
        return self.client.get(environ_overrides={"PATH_INFO": path, "QUERY_STRING": query, **environ})


@pytest.fixture
def guarded():
    return Guarded()


def test_the_link_sets_a_cookie_for_a_secret_path_and_the_token_goes_no_further(guarded):
    cookie = SimpleCookie(guarded.login.headers["Set-Cookie"])["jobspool"]
    assert guarded.login.status_code == 303
    assert (cookie["path"] + "/", cookie["httponly"], cookie["samesite"]) == (guarded.home, True, "Lax")
    assert guarded.token not in str(guarded.login.headers)
    assert guarded.login.headers["Referrer-Policy"] == "no-referrer"
    assert guarded.login.headers["Cache-Control"] == "no-store"
    assert guarded.get(f"{guarded.home}jobs/7", HTTP_COOKIE=guarded.cookie).text == f"{cookie['path']} /jobs/7"
    assert guarded.get(cookie["path"], HTTP_COOKIE=guarded.cookie).text == f"{cookie['path']} /"


def test_a_request_without_the_token_or_both_path_and_cookie_is_refused_and_learns_no_secret(guarded):
    other = Guarded()
    refused = [
        guarded.get("/"),
        guarded.get("/static/web.css"),
        guarded.get(guarded.home),
        guarded.get("/", HTTP_COOKIE=guarded.cookie),
        guarded.get(guarded.home[:-1] + "x/", HTTP_COOKIE=guarded.cookie),
        guarded.get(other.home, HTTP_COOKIE=other.cookie),
    ]
    for wrong in ("", guarded.token[:-1], guarded.token + "0", other.token, "\xe5\xff", "%ff%00", '"\\'):
        refused.append(guarded.get("/", f"token={wrong}"))
        refused.append(guarded.get(guarded.home, HTTP_COOKIE=f"jobspool={wrong}"))
    refused.append(guarded.get("/\xff\xfe/", HTTP_COOKIE=guarded.cookie))
    assert {response.status_code for response in refused} == {403}
    for response in refused:
        assert "Open the whole link" in response.text
        assert guarded.home.strip("/") not in f"{response.headers}{response.text}"
        assert "Set-Cookie" not in response.headers


def test_other_servers_cookies_do_not_lock_the_user_out(guarded):
    cookies = f'jobspool=before; {guarded.cookie}; jobspool=after; odd="; =; \xff'
    assert guarded.get(guarded.home, HTTP_COOKIE=cookies).status_code == 200


@pytest.mark.parametrize("host", ["localhost", "LocalHost:9", "127.0.0.1:50000", "[::1]:8765"])
def test_a_loopback_name_is_accepted_with_any_port(guarded, host):
    assert guarded.get(guarded.home, HTTP_COOKIE=guarded.cookie, HTTP_HOST=host).status_code == 200


@pytest.mark.parametrize("host", ["", "a.test", "localhost.a.test", "127.0.0.1.a.test:80", "localhost:80@a.test"])
def test_another_host_name_is_refused_even_with_the_secrets(guarded, host):
    with_cookie = guarded.get(guarded.home, HTTP_COOKIE=guarded.cookie, HTTP_HOST=host)
    with_token = guarded.get("/", f"token={guarded.token}", HTTP_HOST=host)
    for response in (with_cookie, with_token):
        assert response.status_code == 403
        assert "Invalid Host header" in response.text


def test_a_link_to_a_page_keeps_its_path_and_filters(guarded):
    query = f"name=bl%C3%A5+%26&token={guarded.token}&user=&token=old"
    for start in ("/", guarded.home):
        location = guarded.get(f"{start}nodes/a b\xc3\xa5", query).location
        assert location == f"{guarded.home}nodes/a%20b%C3%A5?name=bl%C3%A5+%26&user="


@pytest.mark.parametrize("path", ["//a.test/", "/\\a.test", "/../..//a.test", "http://a.test", "/\r\nX: y", "/?#"])
def test_the_redirect_stays_on_this_server(guarded, path):
    location = guarded.get(path, f"token={guarded.token}").location
    assert location.startswith(guarded.home)
    assert not set(location) & set("\\\r\n?#")
    assert urlsplit(urljoin("http://localhost/", location)).netloc == "localhost"


@contextmanager
def serving(application):
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def test_a_browser_keeps_two_servers_apart_and_sends_no_secret_to_a_third_on_the_same_host():
    seen = []

    @Request.application
    def neighbour(request):
        seen.append(request.headers)
        return Response("neighbour")

    first, second = TokenGuard(echo), TokenGuard(echo)
    with serving(first) as first_url, serving(second) as second_url, serving(neighbour) as neighbour_url:  # noqa: SIM117
        with running_browser() as browser:
            page = browser.new_page()
            first_home = page.goto(first_url + first.login_path).url
            second_home = page.goto(second_url + second.login_path).url
            assert "token" not in first_home + second_home
            assert [page.goto(home).status for home in (second_home, first_home)] == [200, 200]
            page.evaluate("url => { location = url }", neighbour_url)
            page.wait_for_url(f"{neighbour_url}/")
    assert seen[0]["Referer"] == f"{first_url}/"
    assert not any("Cookie" in headers for headers in seen)
