"""Chromium, at a small phone's width."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER_MARKS = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")]
MARKUP = "<img src=x onerror=alert(1)>"


def needs_chromium(test):
    return BROWSER_MARKS[0](BROWSER_MARKS[1](test))


@contextmanager
def on_a_phone(**options):
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # chromium's sandbox refuses root
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), chromium_sandbox=not is_root)
        yield browser.new_context(viewport={"width": 340, "height": 700}, **options)
        browser.close()
