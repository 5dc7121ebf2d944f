"""Delimited text as people save it."""

import gzip
import io
import sys

import pytest

from latentdb.errors import Error
from latentdb.readers import describe, read

CLEAN = "site,sensor,value\nJosé,rain,1234.5\nann,rain,-2\nann,wind,0.25\n"
ROWS = [("José", "rain", 1234.5), ("ann", "rain", -2), ("ann", "wind", 0.25)]
SEMICOLONS = CLEAN.replace(",", ";")
FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN.strip(),
    "byte order mark": "\ufeff" + CLEAN,
    "separate accent": CLEAN.replace("é", "e\u0301"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus as brackets": CLEAN.replace("-2", "(2)"),
    "trailing minus": CLEAN.replace("-2", "2-"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "quotes among commas": CLEAN.replace("ann", '"ann"').replace("site", '"site"'),
    "quotes after spaces": CLEAN.replace(",", ", ").replace("1234.5", '"1,234.5"'),
    "quotes among tabs": CLEAN.replace(",", "\t").replace("ann", '"ann"').replace("site", '"site"'),
    "title": "Weather, by site\n\n" + CLEAN,
    "padded title": "Weather,,\nExported,2024-01-01,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("-2\n", "-2\n\n  \n,,\n") + "\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "total": CLEAN + "Total,,1232.75\n",
    "capitals": CLEAN.replace("site,sensor,value", "SITE ,Sensor,VALUE"),
    "header twice": CLEAN.replace("-2\n", "-2\nsite,sensor,value\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_file(form, write, listed):
    database = read(write(FORMS[form], "data.txt"))
    assert listed(database) == ROWS
    assert [key.lower() for key in database.table().keys] == ["site", "sensor"]


def test_gzip_and_standard_input(write, listed, monkeypatch):
    database = read(write(gzip.compress(CLEAN.encode()), "Rain [1].CSV.gz"))
    assert (database.table().name, listed(database)) == ("Rain [1]", ROWS)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert listed(read("-")) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\nx,y,z\nx,y\nx,w,z\n", r"data.csv, line 3, has 2 fields where 3 are expected"),
        ("a\tb\tc\nx\ty\tz\nx\ty\n", r"line 3, has 2 fields where 3"),
        ("x\ty\nx\tr\tz\nw\tr\tz\nv\tr\tz\n", r"line 1, has 2 fields where 3"),
        ("a,b\nx,y\nx,y,z\nx,w\n", r"line 3, has 3 fields where 2"),
        ('a,b\nx,y\nx,"y\nx,w\nz,w\n', r"line 3, has an unmatched quote"),
        ("a,b\nx,y\nJosé,y\n".encode("latin-1"), r"line 3, is not UTF-8"),
        (CLEAN.encode("utf-16"), r"line 1, is not UTF-8"),
        ("", "no rows"),
        ("a,b,value\nx,y,\nx,z,\n", "no known value"),
        ("site,sensor,value\n", "no rows"),
        ("a;b;value\nx;y;12\nx;z;1.234\n", r"line 3, .* may mean 1.234 or 1234"),
        ('a,b,value\nx,y,12\nx,z,"1,234"\n', r"line 3, .* may mean 1234 or 1.234"),
        ("a;b;value\nx;y;1,5\nx;w;2,5\nx;z;2.5\n", r"line 4, .* another decimal mark"),
        ("a,A,value\nx,y,1\n", "two columns named 'A'"),
        (f"a,b\nx,y\nx,{'z' * 10_001}\n", r"line 3, .* limit of 10,000"),
        (f"a,b\nx,y\nx,{'z' * 200_000}\n", r"line 3, .* limit of 10,000"),
    ],
    ids=lambda given: repr(given[:30]),
)
def test_bad_text_is_refused_with_its_place(text, message, write):
    with pytest.raises(Error, match=message):
        read(write(text))


def test_a_fault_far_down_has_its_line(write):
    with pytest.raises(Error, match="line 5002, has 1 field"):
        read(write("a,b\n" + "x,y\n" * 5000 + "x\n"))


def test_missing_and_damaged_files(write, tmp_path):
    with pytest.raises(Error, match=r"Cannot read .*absent.csv \(No such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(Error, match="Cannot read"):
        read(write(gzip.compress(CLEAN.encode())[:-9], "cut.csv.gz"))


@pytest.mark.parametrize("name", ["a.xlsx.gz", "a.xlsx", "a.sqlite.gz", "a.parquet.gz"])
def test_gzip_is_named_where_it_cannot_be_read(name, write):
    with pytest.raises(Error, match="compressed with gzip"):
        read(write(gzip.compress(b"anything"), name))


def test_labels_stay_as_typed(write):
    labels = ["nan", "NA", "null", "None", "007", "7", "=1+1", '5" disk', '"Weird" Al', "#1"]
    text = "who\twhat\n" + "".join(f"{label}\tx\n" for label in labels)
    assert read(write(text, "a.tsv")).domains["who"].labels.tolist() == sorted(labels)


@pytest.mark.parametrize("separator", ",\t")
def test_quoted_fields_hold_separators_and_line_ends(separator, write):
    text = 'who,what\n"a,b",x\n"c\nd",x\n"""e""",x\n'.replace(",", separator)
    assert read(write(text)).domains["who"].labels.tolist() == ['"e"', f"a{separator}b", "c\nd"]


def test_three_bare_columns_of_text_are_triples(write, listed):
    database = read(write("ann\tlikes\tbob\nbob\tlikes\tcy\n", "family.tsv"))
    assert listed(database) == [("ann", "likes", "bob", 1), ("bob", "likes", "cy", 1)]
    assert describe(database) == (
        "Read 2 facts: subject, object (3 entities), relation (1). Unlisted cells count as false."
    )


def test_a_first_row_that_recurs_only_far_down_is_data(write):
    rows = ["p,r,q", *(f"a{n % 9},s,b{n % 7}" for n in range(500)), "a1,r,b1"]
    assert "p" in read(write("\n".join(rows))).domains["entity"].labels


def test_a_doubtful_header_is_mentioned_and_can_be_overruled(write):
    path = write("ann,likes,bob\ncy,knows,di\n")
    assert "--no-header" in describe(read(path))
    assert len(read(path, header=False).table()) == 2
    assert len(read(write("who,2024\nann,x\nann,y\n"), header=True).table()) == 2


def test_labels_that_nearly_match_are_mentioned(write):
    assert "'Ann' and 'ann'" in describe(read(write("who,what\nAnn,x\nann,x\n")))
