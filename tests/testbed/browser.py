"""Headless Chromium, which is allowed no request but for the page's own file."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import need


@contextmanager
def running_browser():
    need("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@contextmanager
def opened(browser, path):
    """Fails if the page fetches anything, raises, complains or shows a dialog."""
    context, troubles = browser.new_context(offline=True, viewport={"width": 1150, "height": 900}), []
    page = context.new_page()
    page.on("request", lambda r: r.url.startswith((path.as_uri(), "data:", "blob:")) or troubles.append(r.url))
    page.on("console", lambda message: message.type != "error" or troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.goto(path.as_uri())
    assert page.locator(".js-plotly-plot").count() == page.locator("script.plot").count()
    yield page
    context.close()
    assert not troubles
