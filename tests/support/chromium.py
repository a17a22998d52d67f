import shutil


def launch_chromium(playwright):
    """Chromium from PATH, or else the one that Playwright installed."""
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    return playwright.chromium.launch(executable_path=next(found, None))
