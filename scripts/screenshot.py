"""Makes the README's screenshot: `python scripts/screenshot.py LOGDIR`.

`python demo/train.py LOGDIR` writes logs to take it from.
"""

import argparse
import shutil
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import expect, sync_playwright
from tensorboard.program import TensorBoard

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "screenshot.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir")
    parser.add_argument("--run", default="slow_input")
    parser.add_argument("--output", type=Path, default=PICTURE)
    arguments = parser.parse_args()

    tensorboard = TensorBoard()
    tensorboard.configure(logdir=arguments.logdir, host="127.0.0.1", port=0)
    url = tensorboard.launch()
    expect.set_options(timeout=60_000)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=1.5)
        page.goto(f"{url}#opgraph&p.opgraph.run={quote(arguments.run)}")
        tab = page.frame_locator("iframe[src*='name=opgraph']")
        expect(tab.get_by_role("region", name="Verdict")).to_be_visible()
        page.mouse.move(0, 0)
        page.screenshot(path=arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
