# SPDX-License-Identifier: GPL-2.0
"""Test "pibe report": its figures, the layout of its graph, and the page in Chromium."""

import gzip
import random
import shutil
from itertools import combinations

import pytest

from pibe.cli import main
from pibe.report import graph
from pibe.report.figures import Exempt, Thunks
from pibe.report.of_kernel import kernel_figures
from pibe.report.of_profile import profile_figures
from pibe_kbuild.profile import parse_profile
from support.explained_kernel import EXPLAINED, explained, link_tools  # noqa: F401 (fixtures)

# A profile's names cannot hold > or ", but a file's and a kernel's can.
MARKUP = "<img/src=x/onerror=alert(1)&amp;'{{7*7}}"
ODD_PROFILE = (
    f"# pibe-profile 1\n# kernel </title><b>bold</b>\n"
    f"9\t<!--/{MARKUP}.c:{MARKUP}\t{'long' * 200}\t0\tindirect\n"
    "5\tright\u202eleft\tright\u202eleft\t0\tdirect\n"
)


@pytest.fixture
def build(explained):  # noqa: F811
    return explained


@pytest.fixture
def page_of(tmp_path):
    def write(subject):
        page = tmp_path / "page.html"
        assert main(["report", str(subject), "-o", str(page)]) == 0
        return page

    return write


@pytest.fixture
def odd_profile(tmp_path):
    path = tmp_path / '"><i>name.profile'
    path.write_text(ODD_PROFILE)
    return path


def test_figures_of_a_kernel(build):
    figures = kernel_figures(build)
    assert figures.title == "Linux 6.12.0-explained"
    assert figures.exemptions == [Exempt("relocate_kernel", "kexec: runs from a copy", 1)]
    assert figures.edges["init/main.c:start_kernel", "init/main.c:leaf"] == {"inlined": 1000}
    assert figures.edges["init/main.c:leaf", "fs/dir.c:shared"] == {"switched": 1000}
    assert figures.edges["init/main.c:forwarder", "fs/dir.c:far"] == {"other": 600}
    assert figures.thunks == {
        "init/main.c:start_kernel": Thunks(returns=1000, calls=100),
        "init/main.c:alone": Thunks(returns=400, calls=400),
        "fs/dir.c:shared": Thunks(returns=400),
        "fs/dir.c:hot_target": Thunks(returns=400),
        "fs/dir.c:fs_entry": Thunks(returns=50),
        "clear_bhb_loop": Thunks(returns=300),
        "(unknown target)": Thunks(returns=100),
    }
    assert figures.kernel.causes["clear_bhb_loop"] == {"Unswitchable": 300}
    assert figures.subsystems["init"].growth > 0 == figures.subsystems["mm"].growth


def test_demo_kernel_accounts_for_its_profile_and_its_text(kernel):
    built = kernel("pibe")
    figures = kernel_figures(built.directory)
    profiled = sum(parse_profile(built.profile.read_bytes(), "").counts.values())
    # The plugin infers counts for noinstr code, and the clean-up merges some calls.
    assert sum(t.total() for t in figures.edges.values()) == pytest.approx(profiled, rel=0.2)
    size = sum(subsystem.size for subsystem in figures.subsystems.values())
    assert 0.85 < size / figures.kernel.counted["text-bytes"] <= 1


def test_figures_of_a_profile():
    figures = profile_figures(parse_profile(EXPLAINED.profile.encode(), "small"))
    assert figures.edges["init/main.c:alone", "fs/dir.c:hot_target"] == {"indirect": 400}
    assert figures.thunks["init/main.c:alone"] == Thunks(returns=400, calls=400)
    assert figures.thunks["fs/dir.c:shared"] == Thunks(returns=2300)
    assert {name: each.runs for name, each in figures.subsystems.items()} == {
        "init": 7100,
        "fs": 50,
        "module": 200,
    }


def test_profile_as_people_save_it_gives_the_same_page(tmp_path, page_of):
    path = tmp_path / "profile"
    path.write_text(EXPLAINED.profile)
    clean = page_of(path).read_bytes()
    path.write_bytes(
        gzip.compress("\r\n".join(EXPLAINED.profile.split("\n")[::-1]).encode("utf-8-sig"))
    )
    assert page_of(path).read_bytes() == clean


def test_names_are_escaped(odd_profile, page_of):
    page = page_of(odd_profile).read_text()
    assert "&lt;img/src=x" in page
    assert not [text for text in ("<img", "<!--", "<b>bold", "<i>name", "\u202e") if text in page]


def test_failure_keeps_the_old_page(build, tmp_path, page_of, capsys):
    copy = shutil.copytree(build, tmp_path / "build")
    page = page_of(copy)
    before = page.read_bytes()
    (copy / ".vmlinux.o.pibe-check").write_text("thunked-returns\t1\n")
    assert main(["report", "-C", str(copy), "-o", str(page)]) == 1
    assert "pibe-check is missing or cut off" in capsys.readouterr().err
    (copy / "vmlinux").unlink()
    assert main(["report", "-C", str(copy), "-o", str(page)]) == 1
    assert "a report is about vmlinux" in capsys.readouterr().err
    assert page.read_bytes() == before


@pytest.mark.parametrize("seed", range(12))
def test_any_graph_is_drawn_alike_each_time_and_without_overlaps(seed):
    rng = random.Random(seed)
    names = [f"f{number}" * rng.randint(1, 20) for number in range(rng.randint(2, 40))]
    edges = list(dict.fromkeys(tuple(rng.sample(names, 2)) for _ in range(rng.randint(1, 50))))
    drawing, again = (graph.draw(edges, dict(zip(names, names, strict=True))) for _ in range(2))
    assert drawing == again
    assert sorted(edge for part in drawing.parts for edge in part.paths) == sorted(edges)
    boxes = [b._replace(x=b.x + p.x, y=b.y + p.y) for p in drawing.parts for b in p.boxes]
    for box in boxes:
        assert 0 <= box.x <= drawing.width - box.width
        assert 0 <= box.y <= drawing.height - box.height
    for a, b in combinations(boxes, 2):
        apart_x = a.x + a.width <= b.x or b.x + b.width <= a.x
        assert apart_x or abs(a.y - b.y) >= a.height


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from support.browser import chromium

    with chromium(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture(scope="module")
def demo_page(kernel, tmp_path_factory):
    page = tmp_path_factory.mktemp("report") / "page.html"
    assert main(["report", "-C", str(kernel("pibe").directory), "-o", str(page)]) == 0
    return page


def show(browser, page, width=1280, scheme="light"):
    """Return a function that evaluates JavaScript in the page."""
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    browser.get(page.as_uri())
    # If the page fetched anything, its content policy would refuse and log a message.
    assert browser.get_log("browser") == []
    prelude = "const all = selector => [...document.querySelectorAll(selector)];"
    return lambda expression: browser.execute_script(f"{prelude} return {expression}")


@pytest.mark.report
@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_page_fits_its_window(browser, demo_page, width, scheme):
    ask = show(browser, demo_page, width, scheme)
    assert ask("all('h2').map(h => h.innerText)") == [
        "Hot call graph",
        "Where thunks still run",
        "Size by subsystem",
        "Exemptions",
    ]
    assert ask("document.documentElement.scrollWidth") <= width
    assert ask("all('.scroll:has(table)').filter(e => e.scrollWidth > e.clientWidth)") == []
    assert ask("all('svg path').length") == 50
    too_long = "g.lastElementChild.getBBox().width > g.querySelector('rect').getBBox().width"
    assert ask(f"all('svg .function').filter(g => {too_long})") == []
    assert ask("all('a').filter(a => !document.getElementById(a.hash.slice(1)))") == []
    is_white = ask("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert is_white == (scheme == "light")


@pytest.mark.report
def test_box_shows_the_other_rows(browser, demo_page):
    ask = show(browser, demo_page)
    visible = "all('#thunks tbody tr').filter(row => row.offsetHeight).length"
    assert ask(visible) == 15
    browser.find_element("css selector", "#thunks label").click()
    assert ask(visible) == 200


@pytest.mark.report
def test_names_stay_text(browser, odd_profile, page_of):
    ask = show(browser, page_of(odd_profile), width=375)
    assert ask("all('img, script, h1 *, header p *')") == []
    assert ask("document.title") == f"PIBE report: {odd_profile}"
    assert ask("all('#graph td code').map(code => code.textContent)") == [
        *(MARKUP, "long" * 200),
        *["right\\u202eleft"] * 2,
    ]
    assert ask("document.documentElement.scrollWidth") <= 375
