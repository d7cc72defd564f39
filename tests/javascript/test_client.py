"""The client in Node and in Chromium, against an API with keys and a path prefix."""

import functools
import json
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from stoker_cli.stack.servers import free_port
from tests.support.browser import chromium
from tests.support.cluster import Cluster
from tests.support.examples import blocks
from tests.support.node import run_javascript, run_module
from tests.support.scripted import expected_text, script
from tests.support.sdk_source import JAVASCRIPT

pytestmark = pytest.mark.slow

ENDLESS = script(50_000, step=0.01)
# `spoil(socket, event)` sees each message first. `sockets` has every one that was opened.
WATCH_SOCKETS = """
    const sockets = [];
    globalThis.WebSocket = class extends WebSocket {
      constructor(url) {
        super(url);
        sockets.push(this);
        this.addEventListener("message", (event) => spoil(this, event));
      }
    };
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Another origin, which serves the files in its `folder`."""
    folder = tmp_path_factory.mktemp("site")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def shared(servers, tmp_path_factory, site):
    settings = {"admin_key": "the-first-admin-key", "public_url": "https://stoker.example/ai"}
    with Cluster(servers, tmp_path_factory.mktemp("javascript"), cors_origins=[site.url], **settings) as cluster:
        yield cluster.start()
        assert "Traceback" not in cluster.logs()


@pytest.fixture
def node(cluster):
    """Runs a function's body, which has a client with the admin's key as `stoker`."""

    def run(body, **values):
        start = "const stoker = new Stoker({ url, token: key });"
        return run_javascript(start + body, url=f"{cluster.url}/ai/", key=cluster.settings.admin_key, **values)

    return run


@pytest.mark.parametrize(
    "fault",
    ["socket.close(); event.stopImmediatePropagation();", "event.stopImmediatePropagation();"],
    ids=["closed", "silent"],
)
def test_following_goes_on_over_broken_sockets_with_no_event_lost_or_repeated(node, client, fault):
    body = f"""
        function spoil(socket, event) {{
          socket.heard = (socket.heard ?? 0) + 1;
          if (sockets.indexOf(socket) < 2 && socket.heard > 2) {{ {fault} }}
        }}
        {WATCH_SOCKETS}
        const job = await stoker.submit("generation", input);
        const [texts, connections] = [[], []];
        const onConnection = (connected) => connections.push(connected);
        let last, cancelled;
        for await (last of stoker.follow(job, {{ onConnection, quietSeconds }})) {{
          texts.push(last.result?.outputs[0].text ?? "");
          if (sockets.length > 2 && texts.length > 8) cancelled ??= await stoker.cancel(job);
        }}
        return {{ last, texts, connections, urls: sockets.map((socket) => socket.url) }};
    """
    seen = node(body, input=ENDLESS, quietSeconds=20 if "close" in fault else 0.05)
    stored = client.get(seen["last"]["id"])
    assert (seen["last"]["status"], seen["texts"][-2]) == ("cancelled", stored.text)
    assert [text for text in seen["texts"] if text != expected_text(len(text.split()))] == []
    assert (seen["connections"].count(False) >= 2, seen["connections"][-1]) == (True, True)
    assert all("/ai/v1/jobs/" in url and "token=stt_" in url for url in seen["urls"])


def test_a_submit_and_an_upload_whose_answers_are_lost_happen_once(node, client, http):
    body = """
        const [realFetch, sent] = [fetch, []];
        globalThis.fetch = async (request, options) => {
          const response = await realFetch(request, options);
          if (request.method === "POST" && sent.push(request.url) % 2) throw new TypeError("fetch failed");
          return response;
        };
        const file = await stoker.upload(new File(["sound"], "é.wav"), { purpose: "once" });
        return { file, job: await stoker.run("generation", input, { group: "once" }), posts: sent.length };
    """
    seen = node(body, input=script())
    assert (seen["posts"], seen["job"]["result"]["outputs"][0]["text"]) == (4, expected_text(3))
    assert [job.id for job in client.jobs(group="once")] == [seen["job"]["id"]]
    [file] = http.get("/v1/files?purpose=once").json()["data"]
    assert (file["id"], file["filename"]) == (seen["file"]["id"], "é.wav")
    assert client.download(seen["file"]["id"]) == b"sound"


def test_events_end_with_the_job_and_leaving_closes_the_socket_but_not_the_job(node, client):
    done, running = client.run("generation", script()), client.submit("generation", ENDLESS)
    body = f"""
        const spoil = () => {{}};
        {WATCH_SOCKETS}
        const all = await Array.fromAsync(stoker.events(done));
        const rest = await Array.fromAsync(stoker.events(done, {{ after: all.at(-2).seq }}));
        const none = await Array.fromAsync(stoker.events(done, {{ after: all.at(-1).seq }}));
        const followed = await Array.fromAsync(stoker.follow(done));
        for await (const _ of stoker.follow(running)) break;
        for await (const change of stoker.watch()) if (change.type === "pool") break;
        const stop = new AbortController();
        const aborted = await Array.fromAsync(stoker.follow(running, {{ signal: stop.signal }}), () => stop.abort())
          .catch((error) => error.name);
        const open = sockets.filter((socket) => socket.readyState < WebSocket.CLOSING).length;
        return [all[0].type, rest.map((e) => e.type), none, followed.map((job) => job.status), aborted, open];
    """
    assert node(body, done=done.id, running=running.id) == ["queued", ["done"], [], ["succeeded"], "AbortError", 0]
    assert not client.get(running).cancel_requested


def test_each_failure_names_its_cause(node, client):
    job, other = (client.submit("generation", ENDLESS) for _ in range(2))
    body = """
        const events = (options, job) => new Stoker({ url, ...options }).events(job).next();
        const tries = [
          () => stoker.submit("generation", { prompt: "Hi", max_new_token: 1 }),
          () => events({ token: key }, "job_missing"),
          () => events({ token }, other),
          () => events({ token: "stt_wrong.token" }, job),
          () => new Stoker({ url, token }).watch().next(),
          () => new Stoker({ url: nowhere, retrySeconds: 0.05 }).get(job),
          () => {
            // As behind a proxy that passes no sockets.
            globalThis.WebSocket = class extends WebSocket { constructor() { super(nowhere.replace("http", "ws")); } };
            return events({ token, retrySeconds: 0 }, job);
          },
          async () => new Stoker({ url: "localhost:8000" }),
          async () => new Stoker({ url, apiKey: key }),
          () => stoker.upload("a.wav"),
          () => stoker.cancel(undefined),
        ];
        const errors = [];
        for (const attempt of tries) errors.push(await attempt().catch((error) => error));
        return errors.map((error) => [error instanceof StokerError ? error.code : error.name, error.message]);
    """
    nowhere = f"http://127.0.0.1:{free_port()}"
    errors = node(body, job=job.id, other=other.id, token=client.token(job).token, nowhere=nowhere)
    expected = [
        ("invalid_input", "Did you mean 'max_new_tokens'?"),
        ("job_not_found", "job_missing"),
        ("forbidden", "browser token"),
        ("unauthorized", "The token"),
        ("forbidden", "browser token"),
        ("unreachable", nowhere),
        ("unreachable", "Upgrade header"),
        ("TypeError", "http://"),
        ("TypeError", "apiKey"),
        ("TypeError", "Blob"),
        ("TypeError", "A job or its id"),
    ]
    for (code, message), (wanted, words) in zip(errors, expected, strict=True):
        assert (code, words in message) == (wanted, True), message


def test_the_node_example_in_the_docs(cluster):
    [code] = blocks("docs/javascript.md", "js")
    env = os.environ | {"STOKER_API_KEY": cluster.settings.admin_key}
    assert (
        run_module(code.replace("http://localhost:8000", cluster.url), JAVASCRIPT, env=env) == expected_text(64) + "\n"
    )


def test_the_page_in_the_docs_imports_the_client_from_another_origin_and_submits_with_a_token(cluster, client, site):
    [html] = blocks("docs/javascript.md", "html")
    (site.folder / "index.html").write_text(html.replace("https://stoker.example", f"{cluster.url}/ai"))
    (site.folder / "token").write_text(client.token(scopes=["submit"], models=["scripted"], max_jobs=1).token)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium()) as browser:
        page = browser.new_page()
        for shown in (expected_text(64), "no jobs left"):
            page.goto(site.url)
            page.get_by_role("textbox").fill(json.dumps({"step": 0.005}))
            page.get_by_role("button").click()
            expect(page.locator("output")).to_contain_text(shown)


def test_any_origin_may_import_the_modules_and_nothing_else_is_open(cluster):
    with httpx.Client(base_url=f"{cluster.url}/v1/client", headers={"Origin": "https://other.example"}) as http:
        answer = http.get("/stoker.js")
        assert (answer.text, answer.headers["access-control-allow-origin"]) == (
            (JAVASCRIPT / "stoker.js").read_text(),
            "*",
        )
        assert {http.get(path).status_code for path in ("/missing.js", "/package.json", "/%00.js")} == {404}
        assert http.get("/%2e%2e/console/app.js").status_code == 401
