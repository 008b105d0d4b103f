import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

OFF_THE_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, since Playwright keeps an event loop running in this thread."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("There is no chromium on PATH. On Debian: apt-get install chromium.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)


@pytest.fixture
def page(browser, api):
    """Fails its test on any console error, which includes a breach of the security policy.

    Chromium also logs each refused request, so a test adds those it means to `page.refusals`.
    """
    with browser.new_context(base_url=str(api.base_url)) as context:
        page, errors = context.new_page(), []
        page.refusals = set()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
    statuses = (re.match(r"Failed to load resource: .*?(\d{3}|ERR_\w+)", text) for text in errors)
    refused = [found and found[1] for found in statuses]
    assert [
        text for text, why in zip(errors, refused, strict=True) if why not in page.refusals
    ] == []
