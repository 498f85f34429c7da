"""The machine's own Chromium, kept off the network."""

import io
import re
import shutil
import unicodedata
from contextlib import contextmanager

import pypdf
from playwright.sync_api import sync_playwright

DARK_INK, DARK_CARD = (0xE7, 0xEA, 0xEF), (0x19, 0x1D, 0x24)
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield browser
        browser.close()


def open_report(page, path, view=""):
    """Load a report and wait until its lists are drawn."""
    page.goto(path.as_uri() + view)
    page.locator("main[aria-busy=false]").wait_for()


def printed(page):
    return pypdf.PdfReader(io.BytesIO(page.pdf(print_background=False))).pages


def text(sheets):
    words = " ".join(sheet.extract_text() for sheet in sheets).split()
    # This takes ligatures apart.
    return unicodedata.normalize("NFKC", " ".join(words))


def colours(sheets):
    """Return the colour of every fill and stroke."""
    drawn = b" ".join(sheet.get_contents().get_data() for sheet in sheets)
    found = re.findall(rb"([\d.]+) ([\d.]+) ([\d.]+) (?:rg|RG)\b", drawn)
    return {tuple(round(255 * float(value)) for value in colour) for colour in found}
