"""A proxy on the same machine must not make its visitors admins of an API that has no keys."""

import httpx
import pytest
from starlette.requests import HTTPConnection
from websockets.exceptions import InvalidStatus

from stoker_api.auth.local_only import check_local
from stoker_schemas.config import Settings
from stoker_schemas.errors import Failure
from tests.support.events import socket
from tests.support.nginx import Nginx, as_documented, plain

UPGRADE = 'proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "upgrade";'
SIGNS = (
    "Forwarded Via X-Forwarded-For X-Forwarded-Host X-Forwarded-Proto X-Real-IP X-Original-URI CF-Connecting-IP CF-Ray "
    "True-Client-IP Fastly-Client-IP Fly-Client-IP X-Envoy-External-Address Tailscale-User-Login X-Varnish CDN-Loop"
)


def refusal(headers, **settings):
    raw = [(name.lower().encode(), value.encode()) for name, value in ({"Host": "localhost"} | headers).items()]
    try:
        check_local(HTTPConnection({"type": "http", "http_version": "1.1", "headers": raw}), Settings(**settings))
    except Failure as failure:
        return failure.code
    return None


@pytest.mark.parametrize("version", ["1.0", "documented"])
def test_nginx_is_refused_with_what_to_do(cluster, tmp_path, version):
    old = plain(cluster.apis[0], directives=f"proxy_http_version 1.0; {UPGRADE}")
    config, prefix = (old, "") if version == "1.0" else (as_documented(*cluster.apis), "/stoker")
    with Nginx(tmp_path, config) as nginx:
        answer = httpx.get(f"{nginx.url}{prefix}/v1/workers")
        with pytest.raises(InvalidStatus) as refused:
            socket(nginx.url + prefix, "/v1/ws")
        assert httpx.get(f"{nginx.url}{prefix}/readyz").status_code == 200
    assert (answer.status_code, answer.json()["error"]["code"]) == (403, "forbidden_proxy")
    assert all(way in answer.text for way in ("stoker keys create", "allow_keyless_proxy"))
    assert b"forbidden_proxy" in refused.value.response.body


def test_a_bare_new_nginx_cannot_be_seen_as_the_docs_warn(cluster, tmp_path):
    with Nginx(tmp_path, plain(cluster.apis[0])) as nginx:
        assert httpx.get(f"{nginx.url}/v1/workers").status_code == 200


def test_each_common_proxys_header_is_a_sign_and_a_clients_is_not():
    assert {refusal({name: "192.0.2.1"}) for name in SIGNS.split()} == {"forbidden_proxy"}
    ordinary = ("User-Agent", "X-Request-Id", "X-Stainless-Retry-Count", "Traceparent", "X-Client-Request-Id")
    assert refusal(dict.fromkeys(ordinary, "1")) is None


def test_the_setting_allows_a_proxy_but_no_other_sites_pages():
    allowed = {"allow_keyless_proxy": True, "public_url": "https://stoker.example/ai"}
    own = {"X-Forwarded-For": "192.0.2.1", "Host": "stoker.example", "Origin": "https://stoker.example"}
    assert refusal(own, **allowed) is None
    assert refusal(own | {"Host": "rebound.example"}, **allowed) == "forbidden_host"
    assert refusal(own | {"Origin": "https://page.example"}, **allowed) == "forbidden_origin"
    assert refusal({"Host": "stoker.example"}, public_url=allowed["public_url"]) == "forbidden_host"
