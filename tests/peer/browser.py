#!/usr/bin/env python3
"""Open exp's reports in headless Chromium, which must be on the path.

    $EXP_PEER/mkl/readers/bin/python browser.py [--exp target/release/exp]

If $EXP_SCREENSHOTS names a folder, each page is saved there in light and in dark.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
from harness import Finding, Project, examine
from PIL import Image
from playwright.sync_api import Page, sync_playwright

NAMES = ["<script>alert(1)<script>", "=1+1", '"><img src=x>', "a & b"]
STUDY = """dataset pets { train = images("pets"), val = 0.25, test = 0.25 }
experiment study {
  data = pets, model = conv(width, 3) -> relu -> global_avg_pool -> dense(classes), optimizer = adam(lr), batch = 16
  grid { lr = [0.001, 0.01, 0.1], width = [2, 8], seed = range(3) }
}
experiment places extends study {
  place = data_parallel(cpu(threads = 1), workers)
  grid { lr = [0.01], width = [8], workers = [1, 2] }
}
"""
THOUSAND = """dataset figures { train = shapes(count = 60, size = 8), val = 0.5 }
experiment thousand {
  data = figures, model = flatten -> dense(4 * width) -> relu -> dense(classes), epochs = 2
  optimizer = sgd(0.01 * rate)
  grid { rate = range(1, 26), width = range(1, 21), batch = [8, 16] }
}
"""


@contextmanager
def opened(project: Project, name: str, complaints: list[str]) -> Iterator[Page]:
    """Whatever the page logs, throws, shows in a dialog or asks for is a complaint."""
    project.call("report", "--plots", "plots")
    address = (project.folder / "report.html").as_uri()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or sys.exit("no chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 900})
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        page.on("request", lambda request: complaints.append(request.url) if request.url != address else None)
        page.goto(address)
        if folder := os.environ.get("EXP_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-light.png", full_page=True)
            page.emulate_media(color_scheme="dark")
            page.screenshot(path=f"{folder}/{name}-dark.png", full_page=True)
        yield page


def sorting(page: Page, experiment: str, column: str, rows: int) -> Iterator[Finding]:
    table = page.locator(f"#{experiment} table").first
    index = table.locator("th").all_inner_texts().index(column)
    cells = table.locator(f"td:nth-child({index + 1})")

    def shown() -> list[float]:
        return [float(text.split()[0]) for text in cells.all_inner_texts()]

    before = shown()
    yield f"{experiment}: {rows} rows, not yet in order", len(before) == rows and before != sorted(before)
    for is_descending in (False, True):
        table.locator("th").nth(index).click()
        yield f"{experiment}: a click sorts by {column}", shown() == sorted(before, reverse=is_descending)


def study(project: Project) -> Iterator[Finding]:
    random = np.random.default_rng(0)
    for index in range(240):
        pixels = random.integers(200, size=(12, 12, 3), dtype=np.uint8)
        pixels[..., : index % 4] += 10
        (folder := project.folder / "pets" / NAMES[index % 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    project.run(STUDY)
    complaints: list[str] = []
    with opened(project, "study", complaints) as page:
        yield from sorting(page, "study", "val_loss", 6)
        yield "no class has become an element", page.locator("script, img[src=x]").count() == 1
        with page.expect_download() as saved:
            page.locator("[data-file='study-confusion.svg']").click()
        for source, file in [("saved", saved.value.path()), ("written", project.folder / "plots/study-confusion.svg")]:
            texts = {element.text for element in ElementTree.parse(file).iterfind(".//{*}text")}
            yield f"the {source} matrix has the classes as text", texts >= set(NAMES[1:])
    roots = {ElementTree.parse(file).getroot().tag for file in (project.folder / "plots").iterdir()}
    yield "each plot is SVG", roots == {"{http://www.w3.org/2000/svg}svg"}
    yield f"study: no error and no request {complaints}", not complaints


def thousand(project: Project) -> Iterator[Finding]:
    trials = project.run(THOUSAND)
    complaints: list[str] = []
    with opened(project, "thousand", complaints) as page:
        yield from sorting(page, "thousand", "val_loss", 1000)
        page.locator("input").fill(trials[500]["trial"])
        yield "the filter leaves one row", page.locator("tbody tr:visible").count() == 1
    yield f"thousand: no error and no request {complaints}", not complaints


if __name__ == "__main__":
    sys.exit(examine(__doc__, [study, thousand]))
