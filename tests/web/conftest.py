"""The real command, in Debian's Chromium."""

import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest
from playwright.sync_api import expect, sync_playwright

from chatkeep import Memory
from tests.conftest import require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def storage(request, path):
    if getattr(request, "param", "sqlite") == "sqlite":
        return {"db": path}
    return {"db": request.getfixturevalue("postgres").new_database()}


@pytest.fixture
def memory(storage):
    with Memory(**storage) as memory:
        yield memory


@dataclass
class Served:
    url: str
    secret: str

    @property
    def link(self):
        return f"{self.url}/#secret={self.secret}"


@pytest.fixture
def serve(provider, storage):
    servers = []

    def serve(*options):
        command = [sys.executable, "-m", "chatkeep", "ui", "--no-browser", "--port", "0"]
        command += ["--db", str(storage["db"]), "--budget", "1000"]
        command += options or ["--model", "x", "--base-url", provider.url]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return Served(
            *re.search(r"(http\S+)/#secret=(\S+)", servers[-1].stdout.readline()).groups()
        )

    yield serve
    for server in servers:
        server.send_signal(signal.SIGINT)
        server.communicate(timeout=60)
        assert server.returncode == 0


@pytest.fixture
def visit(browser, serve):
    """Opens the page. It must raise no error, and ask no other host for anything."""
    contexts, faults = [], []

    def visit(*options, **settings):
        served = serve(*options)
        permissions = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(permissions=permissions, **settings))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(served.url) or faults.append(r.url))
        page.goto(served.link)
        expect(page.locator(".welcome h2")).to_be_visible()
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []
