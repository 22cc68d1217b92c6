"""Times the web page in Chromium on a very large store, and checks that it does not grow as it is used.

    uv run python -m bench.web [--spans N] [--keep FOLDER]

The store is that of `bench.aggregates`. The clock runs from a click until all that it asked for has been drawn. Each
click is the first of its kind, so neither the page nor the server has its answer yet.
"""

import argparse
import shutil
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from bench import aggregates
from tests.support.browser import serving

CLICKS = {
    "a bar": ".of-runs .column:nth-child(10)",
    "sort by cost": "th.of-cost a",
    "problems": "#navigation a[href*=problems]",
    "one problem": ".label",
    "runs": "#navigation a[href*=runs]",
    "sessions": "#navigation a[href*=sessions]",
    "cost": "#navigation a[href*=cost]",
    "cost by user": ".tabs a[href*=user]",
    "compare": "#navigation a[href*=compare]",
}
PAGES = 40
_CLICK = """async (selector) => {
  const began = performance.now();
  if (selector) {
    document.querySelector(selector).click();
    await new Promise((resume) => addEventListener("hashchange", resume, { once: true }));
  }
  do await new Promise(requestAnimationFrame); while (document.querySelector("[aria-busy]"));
  return performance.now() - (selector ? began : 0);
}"""


def size_of(page: Page) -> str:
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    heap, nodes = session.send("Runtime.getHeapUsage")["usedSize"], session.send("Memory.getDOMCounters")["nodes"]
    return f"{heap / 2**20:.1f} MB of heap, {nodes:,} nodes"


def measure(store: Path) -> None:
    with serving(store) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{server.url}#page=runs")  # starts the browser's processes
        runs = server.get("/api/runs?total=no&limit=1")["runs"]
        end = datetime.fromisoformat(runs[0]["start"]).replace(tzinfo=None)
        page.goto("about:blank")
        page.goto(f"{server.url}#page=overview&since={(end - timedelta(7)).isoformat()}Z&until={end.isoformat()}Z")
        print(f"{'the overview, from loading':30}{page.evaluate(_CLICK, None):6.0f} ms")
        for name, selector in CLICKS.items():
            print(f"{name:30}{page.evaluate(_CLICK, selector):6.0f} ms", flush=True)
        page.evaluate(_CLICK, CLICKS["runs"])
        for done in range(1, 4):
            for _ in range(PAGES):
                page.evaluate(_CLICK, ".pager a:last-child")
            print(f"after {done * PAGES} pages of runs: {size_of(page)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spans", type=int, default=10**7)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the store here, and use it again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        if not (store := folder / "capybara.db").exists():
            aggregates.build(folder, store, args.spans)
        measure(store)


if __name__ == "__main__":
    main()
