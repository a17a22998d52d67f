"""The Op Graph tab in a browser, as a test drives it."""

from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

from playwright.sync_api import expect

AXE = Path(__file__).resolve().parents[2] / "frontend" / "node_modules" / "axe-core" / "axe.min.js"
PREFIX = "p.opgraph."


def tab_url(server, state):
    entries = (f"&{PREFIX}{key}={quote(str(value), safe='')}" for key, value in state.items())
    return f"{server}#opgraph{''.join(entries)}"


class Tab:
    """`frame` finds elements in the plugin's iframe. `problems` must be empty when a test ends."""

    def __init__(self, page, server, host):
        self.page = page
        self.server = server
        self.frame = host.frame_locator("iframe[src*='name=opgraph']")
        self.panel = self.frame.get_by_role("complementary", name="Op details")
        self.rows = self.frame.locator(".grid tbody tr")
        self.problems = []
        page.on("console", self._check_message)
        page.on("pageerror", lambda error: self.problems.append(f"exception: {error}"))
        page.on("dialog", lambda dialog: self.problems.append(f"dialog: {dialog.message}"))
        page.on("request", self._check_request)

    def _check_message(self, message):
        source = message.location["url"]
        # Under a path prefix, TensorBoard's own page misses its fonts.
        is_hosts_font = source.startswith(self.server.split("/prefix")[0] + "/font-roboto/")
        if message.type == "error" and not is_hosts_font:
            self.problems.append(f"console: {message.text} ({source})")

    def _check_request(self, request):
        url = urlsplit(request.url)
        if url.scheme not in ("data", "blob") and url.netloc != urlsplit(self.server).netloc:
            self.problems.append(f"left the server: {request.url}")

    def expect_refusals(self):
        """For a test that provokes a 4xx, which Chromium logs as an error."""
        refusals = [problem for problem in self.problems if "status of 4" in problem]
        assert refusals
        self.problems[:] = [problem for problem in self.problems if problem not in refusals]

    def show(self, view):
        self.frame.get_by_role("tab", name=view, exact=True).click()
        self.settle()

    def pick(self, label, value):
        self.frame.get_by_label(label, exact=True).select_option(value)

    def search(self, text):
        self.frame.get_by_role("searchbox").fill(text)
        self.expect_state("q", text or None)
        self.settle()

    def settle(self):
        """Waits until nothing is loading."""
        expect(self.frame.locator("main")).to_be_visible()
        expect(self.frame.locator(".loading, [aria-busy=true]")).to_have_count(0)

    def state(self):
        entries = parse_qsl(self.page.evaluate("location.hash").lstrip("#"))
        return {key.removeprefix(PREFIX): value for key, value in entries if key.startswith(PREFIX)}

    def expect_state(self, key, value):
        self.page.wait_for_function(
            "([key, value]) => new URLSearchParams(location.hash).get(key) === value",
            arg=[PREFIX + key, value],
        )

    def column(self, label):
        """The texts of the grid's drawn rows under that heading."""
        self.settle()
        place = self.frame.locator(".grid th").all_text_contents().index(label)
        return self.rows.locator(f"td:nth-child({place + 1})").all_text_contents()

    def download(self, link):
        self.frame.get_by_role("button", name="Export", exact=True).click()
        with self.page.expect_download() as started:
            self.frame.get_by_role("link", name=link, exact=True).click()
        return started.value

    def accessibility_violations(self):
        return accessibility_violations(self.frame.owner.element_handle().content_frame())


def accessibility_violations(frame):
    """What axe-core rates serious or critical in a page's or a frame's own document."""
    if not frame.evaluate("'axe' in window"):
        frame.evaluate(AXE.read_text(encoding="utf-8"))
    violations = frame.evaluate("axe.run({resultTypes: ['violations']}).then(r => r.violations)")
    return [
        (each["id"], node["html"], node["failureSummary"])
        for each in violations
        if each["impact"] in ("serious", "critical")
        for node in each["nodes"][:3]
    ]
