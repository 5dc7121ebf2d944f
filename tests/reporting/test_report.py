import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from fitted.handmade import domain, fitted, table, triples
from latentdb.reporting import listings
from latentdb.tables import Database, Domain

AWKWARD = [
    "<script>x</script>",
    "$\\frac{$",
    "_a&amp;b",
    "東京",
    "القاهرة",
    '"><img src=x>',
    "a\x00b",
]
CURVES = {"recall": [0.5, 1], "precision": [1, 0.4], "probability": [0.2], "frequency": [0.3]}


class Page(HTMLParser):
    """The tags of a page, and the text in its pictures, in its tables' rows and everywhere."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.drawn, self.rows, self.words, self.open = [], [], [], "", None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.open = tag
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        self.open = None

    def handle_data(self, text):
        self.words += text
        if self.open == "text":
            self.drawn.append(text.strip())
        if self.open in ("td", "th", "bdi") and self.rows:
            self.rows[-1].append(text)


@pytest.fixture
def page(tmp_path):
    def page(model, **options):
        ldb.report(model, tmp_path / "page.html", **options)
        return Page((tmp_path / "page.html").read_text(encoding="utf-8"))

    return page


def awkward(name):
    data, labels = triples(len(AWKWARD), len(AWKWARD)), np.array(AWKWARD, object)
    things, relations = Domain("<i>", labels), Domain("$_$", labels)
    keys = ("<u>", "$^$", "object")
    model = fitted(replace(data, name="<s>", keys=keys, domains=(things, relations, things)), name)
    model.summary |= {"hidden": {"<s>": {"auprc": 0.75}}, "curves": {"<s>": CURVES}}
    return model


def test_a_searched_fit_has_every_section(page):
    rng = np.random.default_rng(0)
    facts = [(f"p{a}", r, f"p{b}") for a in range(20) for b in range(20) for r in ("like", "near")]
    kept = [f for f in facts if (int(f[0][1:]) + int(f[2][1:]) + (f[1] == "like")) % 2]
    frame = pd.DataFrame(kept, columns=["subject", "relation", "object"])
    frame = frame[rng.random(len(frame)) < 0.8]
    options = {"likelihood": "bernoulli-odds", "penalty": 0.01, "threads": 1, "max_seconds": 600}
    model = ldb.fit(frame, model="cp", rank=[1, 4], **options)
    found = page(model, surprises=True)
    axes = {"recall", "stated probability", "iteration", "loss on held-out cells", "stability"}
    assert axes <= set(found.drawn)
    assert f"{model.summary['hidden']['data']['auprc']:.3g}" in found.words
    starts, hidden = [row[:3] for row in found.rows], model.summary["hidden"]["data"]
    assert ["20", *(f"{hidden[f'{name}_top_20']:.3g}" for name in ("claimed", "found"))] in starts
    assert list(model.suggest(top=10).iloc[0, :3]) in starts
    assert list(model.surprises(top=10).iloc[0, :3]) in starts
    liked = frame[frame["relation"] == "like"]
    assert ["like", str(len(liked)), str(liked["subject"].nunique())] in starts


@pytest.mark.parametrize("name", ["cp(2)", "rescal(3)"])
def test_labels_stay_text_and_the_page_stands_alone(page, name, recwarn):
    found = page(awkward(name), metadata=dict(zip(AWKWARD, AWKWARD, strict=True)), color="<b>")
    assert not {tag for tag, _ in found.tags} & {"script", "img", "link", "i", "u", "s"}
    links = [v for _, own in found.tags for k, v in own.items() if k.endswith(("href", "src"))]
    assert links and all(link.startswith("#") for link in links)
    assert {*AWKWARD[1:-1], "a\\x00b", "<b>"} <= set(found.drawn)
    assert {*AWKWARD[:-1], "<s>"} <= {row[0] for row in found.rows}
    assert not recwarn.list


@pytest.mark.parametrize(
    ("models", "picture"),
    [
        ("cp(1)", "Each row is one component"),
        ("cp(12)+bias", "CP part of a larger model"),
        (["complex(2)", "rescal(2)+bias"], "Map of entity"),
        ("tucker(2)", "Map of entity"),
        ("bias", None),
    ],
)
def test_every_kind_of_model_has_a_page(page, models, picture):
    model = fitted(triples(), models)
    model.summary, model.history = {}, []
    found = page(model)
    assert picture in found.words if picture else not found.drawn
    assert "has not been checked" in found.words
    assert ["entity", "e0, e1, e2, e3, e4, …"] in found.rows
    assert list(model.suggest(top=10).iloc[0, :3]) in [row[:3] for row in found.rows]


def test_coupled_tables_of_every_kind(page):
    people, cells = domain("person", 8), [[0, 1, 2, 3], [0, 1, 2, 0]]
    kinds = {"facts": "zero", "counts": "zero", "measurements": "unknown", "classes": "unknown"}
    tables = [
        table({"person": people, kind: domain(kind, 3)}, cells, None, kind, unlisted, f"all_{kind}")
        for kind, unlisted in kinds.items()
    ]
    model = fitted(tables, "cp(2)", "gaussian")
    model.summary |= {
        "hidden": {"all_facts": {"auprc": None}, "all_counts": {"rmse": 1234.5}},
        "starts": [3.0, None, 2.0],
        "tried": [{"model": "bias", "hidden_loss": None}, {"model": "cp(2)", "hidden_loss": 1}],
    }
    found = page(model)
    assert [row[1] for row in found.rows[1:5]] == list(kinds)
    assert ["all_counts", "1,234"] in found.rows
    assert "Random starts" in found.words and "against rank" not in found.words


def test_relations_show_their_hidden_figures(page):
    model = fitted(triples(), "bias")
    model.summary["relations"] = {"data": {"r1": {"auprc": 0.625}}}
    rows = {row[0]: row for row in page(model).rows}
    assert (rows["relation"][-1], rows["r1"][-1]) == ("AUPRC", "0.625")


def test_a_slow_search_is_narrowed(page, monkeypatch):
    monkeypatch.setattr(listings, "PREVIEW_WORK", 3e7)
    found = page(fitted(triples(entities=2000), "rescal(16)"))
    assert "Only the 20 most listed labels of subject" in found.words


@pytest.mark.parametrize(
    ("seconds", "stop", "asked", "refitted"),
    [
        (1, "converged", None, True),
        (1, "converged", False, False),
        (60, "converged", None, False),
        (1, "max_seconds", None, False),
        (60, "converged", True, True),
    ],
)
def test_only_quick_fits_are_refitted_unasked(page, seconds, stop, asked, refitted):
    model = fitted(triples(), "bias")
    model.summary |= {"seconds": seconds, "stopped_because": stop}
    model.surprises = lambda top, table: pd.DataFrame({"subject": ["odd one"]})
    assert (["odd one"] in page(model, surprises=asked).rows) == refitted


def test_a_failure_leaves_the_old_page(tmp_path):
    path, model = tmp_path / "page.html", fitted(triples(), "bias")
    path.write_text("old")
    model.surprises = lambda top, table: 1 / 0
    with pytest.raises(ZeroDivisionError):
        ldb.report(model, path, surprises=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(ldb.Error, match="Cannot write"):
        ldb.report(model, tmp_path / "absent" / "page.html")
    with pytest.raises(ldb.Error, match="not a str"):
        ldb.report("family.ldb", path)


def test_a_database_displays_briefly():
    database = Database((replace(triples(entities=2000), name="<s>"),), ("Merged <b>.",))
    keys = "subject (2,000) × relation (3) × object (2,000)"
    assert repr(database) == f"Database\n  <s>: 60 facts, unlisted zero; {keys}"
    shown = Page(database._repr_html_())
    assert shown.rows[1] == ["<s>", "60 facts, unlisted zero", keys]
    assert "Merged <b>." in shown.words


MEASURE = """<script>onload = () => {
  const measure = ({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: [...page.querySelectorAll("svg")].map(svg => svg.getBoundingClientRect().width),
    drawn: [...page.querySelectorAll("svg text")].map(text => text.textContent),
    foreign: page.querySelectorAll("script, img").length,
  });
  document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(measure));
}</script>"""


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
def test_the_page_fits_a_phone_and_a_laptop(tmp_path):
    ldb.report(awkward("cp(2)"), tmp_path / "page.html")
    source = html.escape((tmp_path / "page.html").read_text(encoding="utf-8"))
    frames = "".join(f'<iframe width="{w}" srcdoc="{source}"></iframe>' for w in (360, 1280))
    (tmp_path / "both.html").write_text(f'<meta charset="utf-8">{MEASURE}{frames}', "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", (tmp_path / "both.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    phone, laptop = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    for screen in (phone, laptop):
        assert (screen["overflow"], screen["foreign"]) == (0, 0)
        assert len(screen["pictures"]) == 4 and min(screen["pictures"]) > 300
        assert {"東京", "$\\frac{$"} <= set(screen["drawn"])
