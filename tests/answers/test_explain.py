import re
from dataclasses import replace

import numpy as np
import pytest

from fitted import handmade
from latentdb.answers.explain import NOTHING, explain
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.member import Calibrator
from latentdb.likelihoods import Gaussian
from latentdb.models import MODELS, Layout, bind, parse_model
from latentdb.tables import Box, Domain, Table


def domain(name, labels):
    return Domain(name, np.array(labels, object))


PEOPLE = domain("people", ["ann", "beth", "bob", "carl"])
TERMS = domain("terms", ["parent_of", "grandparent_of", "knows"])
FILMS = domain("films", ["up", "jaws"])
ANN_IS_LIKE_BETH = [[1, 0], [0.9, 0.1], [0.1, 1], [-1, 0]]
PARENT_TWICE, KNOWS = (1, 2, 0, 0), (1, 1, 4, 0)


def numbered(domains, rows):
    rows = [[list(d.labels).index(x) for d, x in zip(domains, row, strict=True)] for row in rows]
    return np.array(rows, np.int32).reshape(-1, len(domains)).T.copy()


def table_of(domains, rows, values=None, kind="facts", relation=None):
    cells = numbered(domains, rows)
    values = np.ones(len(rows)) if values is None else np.array(values, float)
    keys = tuple("abcde"[: len(domains)])
    return Table("seen", keys, domains, cells, values, kind, "zero", cells[:, :0], None, relation)


FAMILY = table_of(
    (PEOPLE, TERMS, PEOPLE),
    [
        ("ann", "parent_of", "bob"),
        ("bob", "parent_of", "carl"),
        ("ann", "knows", "carl"),
        ("beth", "grandparent_of", "carl"),
        ("bob", "grandparent_of", "carl"),
    ],
    relation=1,
)
ASKED = ("ann", "grandparent_of", "carl")


def member(table, model, rules=None, reciprocal=False):
    """A scorer in which only people have vectors, and whose rules have the given weights."""
    rules = rules or {}
    rows = np.array(list(rules), np.int32).T
    names = ["patterns/seen/rules", "patterns/seen/rules/to a", "patterns/seen/rules/to c"]
    layout = Layout(saved_rows=dict.fromkeys(names, rows))
    scorer = bind(parse_model(model), table, layout, reciprocal)
    values = layout.views(np.zeros(layout.size, np.float32))
    for name, block in layout.blocks.items():
        if block.domain == "people" and block.shape[1] == 2:
            values[name][:] = ANN_IS_LIKE_BETH
        elif name in names:
            values[name][:, 0] = list(rules.values())
    return scorer, values


def in_full(table, members, *asked, weights=(1.0,), names=None):
    answerer = Answerer(table, *zip(*members, strict=True), Gaussian(), Calibrator(weights))
    return explain(answerer, numbered(table.domains, asked), names)


def explained(*given, **more):
    return [re.sub(r" \[.*?\]", "", text) for text in in_full(*given, **more)]


@pytest.mark.parametrize("reciprocal", [False, True])
def test_paths_have_their_weights_and_leave_out_a_doubtful_likeness(reciprocal):
    fitted = member(FAMILY, "rescal(2)+patterns", {KNOWS: 1, PARENT_TWICE: 2}, reciprocal)
    assert in_full(FAMILY, [fitted], ASKED) == [
        "parent_of(ann, bob) and parent_of(bob, carl) [weight 2, confidence under 1%]; "
        "knows(ann, carl) [weight 1, confidence under 1%]"
    ]
    assert in_full(FAMILY, [member(FAMILY, "rescal(2)")], ASKED) == [
        "grandparent_of(beth, carl), where beth is like ann [likeness 0.99]"
    ]


def test_a_likeness_says_how_many_facts_bear_it_out_and_uses_names():
    films = domain("films", list("abcdef"))
    rows = [("beth", film) for film in "abcdef"] + [("ann", film) for film in "bcde"]
    seen, names = table_of((PEOPLE, films), rows), np.array(["Ann {}", "Lee, Beth", "", ""], object)
    assert in_full(seen, [member(seen, "cp(2)")], ("ann", "a"), names={PEOPLE: names}) == [
        'seen("Lee, Beth", a), where "Lee, Beth" is like Ann {} '
        "[likeness 0.99, 80% of its facts shared]"
    ]


def test_a_model_without_rules_is_explained_by_reliable_ones_of_the_data():
    people = domain("people", [f"p{n}" for n in range(22)])
    rows = [(f"p{n}", "knows", f"p{n ^ 1}") for n in range(22) if n not in (0, 2)]
    table = table_of((people, TERMS, people), rows, relation=1)
    assert in_full(table, [member(table, "bias")], ("p0", "knows", "p1")) == [
        "knows(p1, p0) [confidence 90%]"
    ]


@pytest.mark.parametrize("closed", [False, True])
def test_suggestions_that_are_implied_are_marked_and_say_by_what(closed):
    def above(term):
        return [(term - 1) // 3, *(above((term - 1) // 3) if closed and term > 3 else [])]

    facts = [(term, 0, parent) for term in range(1, 40) for parent in above(term)]
    for thing in range(40, 160):
        term = 1 + (thing - 2) % 39
        facts += [(thing, 1, own) for own in [term, *above(term) * (closed and thing != 53)]]
    things = handmade.domain("entity", 160)
    keys = {"subject": things, "relation": domain("r", ["is_a", "about"]), "object": things}
    model = handmade.fitted(handmade.table(keys, np.transpose(facts), relation=1))
    frame = model.suggest({"subject": "e53", "relation": "about"}, top=160, explain=True)
    because = frame[frame["implied"]].set_index("object")["because"].str.partition(";")[0]
    assert set(because.index) == {"e4", "e1", "e0"}
    assert because["e4"] == "implied by about(e53, e13) and is_a(e13, e4)" + (
        " [over 99% of such facts are listed]"
        if closed
        else ", if about passes along is_a [under 1% of such facts are listed]"
    )


def test_a_pattern_counts_by_its_sum_over_the_members():
    members = [
        member(FAMILY, "patterns", {KNOWS: 1, PARENT_TWICE: 2}),
        member(FAMILY, "patterns", {KNOWS: 1, PARENT_TWICE: -1}),
    ]
    assert explained(FAMILY, members, ASKED, weights=(1.0, 3.0)) == ["knows(ann, carl)"]


def test_a_cell_with_no_reason_says_so():
    fitted = member(FAMILY, "rescal(2)+bias")
    assert explained(FAMILY, [fitted], ("carl", "knows", "carl")) == [NOTHING]
    assert explained(FAMILY, [fitted]) == []


def test_values_are_shown_and_masked_cells_are_not():
    rows = [("beth", "up"), ("bob", "up"), ("beth", "jaws")]
    ratings = table_of((PEOPLE, FILMS), rows, [4.5, 1, 0], "measurements")
    fitted = [member(ratings, "cp(2)")]
    assert explained(ratings, fitted, ("ann", "up")) == [
        "seen(beth, up) = 4.5, where beth is like ann"
    ]
    assert explained(replace(ratings, kind="facts"), fitted, ("ann", "jaws")) == [
        "not seen(beth, jaws), where beth is like ann"
    ]
    masked = replace(ratings, weights=np.array([0.0, 1, 1]))
    assert explained(masked, fitted, ("ann", "up")) == [NOTHING]


def test_a_class_is_explained_by_others_of_that_class():
    rows = [("beth", "up"), ("bob", "jaws")]
    favourites = table_of((PEOPLE, FILMS), rows, kind="classes")
    assert explained(favourites, [member(favourites, "cp(2)")], ("ann", "up"), ("ann", "jaws")) == [
        "seen(beth) = up, where beth is like ann",
        NOTHING,
    ]


def test_padding_is_left_out():
    places = domain("places", ["", "rome"])
    table = table_of((TERMS, PEOPLE, places), [("knows", "beth", "")], relation=0)
    assert explained(table, [member(table, "cp(2)")], ("knows", "ann", "")) == [
        "knows(beth), where beth is like ann"
    ]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_names_only_other_listed_cells(name):
    rng, domains = np.random.default_rng(0), (PEOPLE, TERMS, PEOPLE, FILMS)
    cells = Box.whole([len(d) for d in domains]).cells()
    rows = [[d.labels[n] for d, n in zip(domains, cell, strict=True)] for cell in cells.T]
    listed = [row for row in rows if rng.random() < 0.3]
    table, layout = table_of(domains, listed, relation=1), Layout()
    scorer = bind(parse_model(name).with_rank(3), table, layout)
    fitted = [(scorer, layout.views(rng.random(layout.size, np.float32)))]
    texts = explained(table, fitted, *rows)
    assert texts[:5] == [explained(table, fitted, row)[0] for row in rows[:5]]
    assert name == "bias" or set(texts) != {NOTHING}
    facts = {"{1}({0}, {2}, {3})".format(*row) for row in listed}
    for row, text in zip(rows, texts, strict=True):
        for reason in text.split("; ") if text != NOTHING else ():
            named = set(reason.partition(", where")[0].split(" and "))
            assert named <= facts - {"{1}({0}, {2}, {3})".format(*row)}


def test_many_cells_beside_a_hub_are_explained():
    count = 100_000
    users = domain("users", [str(n) for n in range(count)])
    cells = np.stack([np.arange(count), np.zeros(count)]).astype(np.int32)
    table = replace(table_of((users, FILMS), []), cells=cells, values=np.ones(count))
    layout = Layout()
    scorer = bind(parse_model("cp(2)"), table, layout)
    values = layout.views(np.random.default_rng(0).random(layout.size, np.float32))
    texts = explain(Answerer(table, [scorer], [values], Gaussian(), Calibrator()), cells[:, :1200])
    assert all(f" like {n} [" in text for n, text in enumerate(texts))
    assert not any(text.startswith(f"seen({n},") for n, text in enumerate(texts))
