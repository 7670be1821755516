"""The report as rendered by Chromium and LaTeX."""

import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from uq_bench.records.run import RunRecord
from uq_bench.report.build import build_report, write_run_files

NAMES = ["<b>x", "=1+1", "a_b & 5%", r"[1] $\x^~#{ --"]


def find_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"))


@pytest.fixture
def open_report(browser):
    """A function that opens a page, and asserts no other request, no error and no broken link."""

    def open_page(path):
        page, requests, errors = browser.new_context(offline=True).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        assert (requests, errors) == ([path.as_uri()], [])
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for link in page.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))"):
            assert (
                page.locator(f"[id='{link[1:]}']").count()
                if link[0] == "#"
                else (path.parent / link).is_file()
            )
        return page

    return open_page


def typeset_tables(report):
    """Compile all LaTeX tables of `report` to a PDF, and return its text."""
    tables = "\n\n".join(rf"\input{{{path.name}}}" for path in sorted(report.glob("tables/*.tex")))
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=80cm"
    (report / "all.tex").write_text(rf"{preamble}\begin{{document}}{tables}\end{{document}}")
    command = [find_program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", report / "all.tex"]
    subprocess.run(command, cwd=report / "tables", check=True)
    return subprocess.check_output([find_program("pdftotext"), report / "tables/all.pdf", "-"], text=True)


def test_better_and_worse_than_the_baseline_are_rendered_differently(tmp_path, write_run, open_report):
    for method, margin in [("vanilla", 2), ("weak", 0.5), ("strong", 4)]:
        write_run(method, margin=margin, split_keys=[])
    build_report([tmp_path / "runs"], tmp_path / "out")
    table = open_report(tmp_path / "out/index.html").locator("table").nth(1)
    worse, better = (table.locator("tr", has_text=name).locator("td").nth(1) for name in ("weak", "strong"))
    assert "(worse)" in worse.inner_text()
    assert "(better)" in better.inner_text()
    for name in ("fontWeight", "fontStyle", "backgroundColor"):
        script = f"cell => getComputedStyle(cell).{name}"
        assert worse.evaluate(script) != better.evaluate(script)


def test_special_characters_in_names_are_escaped(tmp_path, write_run, open_report, read_csv):
    for name in NAMES:
        directory = write_run(name, variant=name, dataset="<b>x =1+1 a_b & 5%", classes=NAMES, shifted=True)
    build_report([tmp_path / "runs"], tmp_path / "out")
    write_run_files(RunRecord.read(directory), directory)

    page = open_report(tmp_path / "out/index.html")
    assert {*(f"{name} {name}" for name in NAMES), *NAMES[:2]} <= set(page.locator("td").all_text_contents())
    assert page.locator("h2").first.inner_text() == "<b>x =1+1 a_b & 5%, mlp"
    assert not page.locator("b").count()
    assert not open_report(directory / "report/index.html").locator("b").count()

    [angles] = tmp_path.glob("out/tables/*angles.csv")
    assert [read_csv(angles)[1][key] for key in ("Method", "Closest class", "And class")] == [
        "'=1+1 =1+1",
        "<b>x",
        "'=1+1",
    ]
    text = typeset_tables(tmp_path / "out")
    assert all(fragment in text for fragment in ("<b>x <b>x", "=1+1 =1+1", "b & 5%", r"[1] $\x"))


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (375, 667)])
def test_the_first_screen_has_the_verdict_and_the_rare_class(width, height, tmp_path, write_run, open_report):
    def make_class_rare(_, columns):
        labels = np.where(np.arange(200) < 4, 2, columns["label"] % 2)
        return {"label": labels, "rank": (labels == 2).astype(int), "coverage-lac": labels != 2}

    for method in ("vanilla", "llla"):
        write_run(method, split_keys=[], add_columns=make_class_rare)
    build_report([tmp_path / "runs"], tmp_path / "out")
    page = open_report(tmp_path / "out/index.html")
    page.set_viewport_size({"width": width, "height": height})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for text in ("4 of 200 test images", "has recall 0.00", "conformal coverage 0.00", "Accuracy: use"):
        box = page.get_by_text(text).bounding_box()
        assert box["y"] + box["height"] <= height


def test_the_test_table_fits_in_1200_pixels_without_breaking_a_word(tmp_path, write_run, open_report):
    for seed in range(2):
        write_run(seed=seed, variant="calibrator=distance_aware", classes=list("abcdefghij"), split_keys=[])
    build_report([tmp_path / "runs"], tmp_path / "out")
    page = open_report(tmp_path / "out/index.html")
    page.set_viewport_size({"width": 1200, "height": 800})
    container = page.locator(".scroll", has_text="AUGRC")
    assert container.evaluate("element => element.scrollWidth <= element.clientWidth")
    count_word_lines = """cell => {
        const range = new Range();
        range.setStart(cell.firstChild, "vanilla ".length);
        range.setEnd(cell.firstChild, cell.firstChild.length);
        return range.getClientRects().length;
    }"""
    for width in (1200, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert container.locator("td").first.evaluate(count_word_lines) == 1
    for name, expected in [("Confidence", "high"), ("Entropy", "low")]:
        caption = page.locator("figure", has_text=f"{name}, in distribution").locator("figcaption")
        assert f"{name} should be {expected} on the test set" in caption.inner_text()


@pytest.mark.real_data
def test_a_report_of_real_mnist_and_cifar10_runs(tmp_path, real_data, open_report):
    from uq_bench.cli import main

    shared = (
        f"-m method=vanilla,temperature paths.data={real_data} paths.store={tmp_path}/store download=false"
    )
    sweeps = {
        "mnist": "dataset.train_size=600 recipe.epochs=2 suite.ood=[noise] suite.rotations=[45,90]",
        "cifar10": f"backbone.weights={real_data}/cifar10-resnet20.safetensors dataset.val_size=200 "
        "backbone.mean=[0.485,0.456,0.406] backbone.std=[0.229,0.224,0.225] suite.ood=[far_noise]",
    }
    for name, overrides in sweeps.items():
        small = f"dataset={name} dataset.test_size=200 suite.noise_size=100 hydra.sweep.dir={tmp_path}/{name}"
        assert main(f"{shared} {small} {overrides}".split()) == 0
    assert main(["report", *(str(tmp_path / name) for name in sweeps), "--out", str(tmp_path / "both")]) == 0

    page = open_report(tmp_path / "both/index.html")
    assert page.locator("h2").all_inner_texts()[:2] == ["mnist, lenet", "cifar10, resnet20"]
    assert page.locator("img[alt=Reliability]").count() == 2
    assert "temperature" in typeset_tables(tmp_path / "both")
