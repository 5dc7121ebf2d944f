"""Old Excel and OpenDocument workbooks, and RDF/XML, against the same data as plain text."""

import datetime
import gzip
import socket
import struct
import zipfile
from xml.sax.saxutils import escape

import pytest

from latentdb.errors import Error
from latentdb.readers import describe, read

MIDNIGHT, MORNING = datetime.datetime(2024, 1, 31), datetime.datetime(2024, 1, 31, 6)
SHEETS = {
    "gens é": [
        ["id", "ville (名)", "pay", "live"],
        ["ann", "Zürich", 1.125, True],
        ["bob", "東京", None, False],
        ["cy", "Zürich", 30, False],
        ["di", "東京", 2.5, True],
    ],
    "visits": [["who", "at", "count"], ["ann", MIDNIGHT, 2], ["bob", MORNING, 3]],
}


def write_ods(path, sheets):
    def cell(item):
        if item is None:
            return "<table:table-cell/>"
        if isinstance(item, bool):
            kind = f'"boolean" office:boolean-value="{str(item).lower()}"'
        elif isinstance(item, datetime.datetime):
            kind = f'"date" office:date-value="{item.isoformat().removesuffix("T00:00:00")}"'
        else:
            kind = '"string"' if isinstance(item, str) else f'"float" office:value="{item}"'
        text = f"<text:p>{escape(str(item))}</text:p>"
        return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

    body = "".join(
        f'<table:table table:name="{title}">'
        + "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        + "</table:table>"
        for title, rows in sheets.items()
    )
    spaces = " ".join(
        f'xmlns:{space}="urn:oasis:names:tc:opendocument:xmlns:{space}:1.0"'
        for space in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{body}"
            "</office:spreadsheet></office:body></office:document-content>",
        )


def write_xls(path, sheets):
    """BIFF8 records, as the one stream of a compound file."""

    def record(code, layout="", *fields, tail=b""):
        body = struct.pack(f"<{layout}", *fields) + tail
        return struct.pack("<2H", code, len(body)) + body

    def cell(row, column, item):
        if isinstance(item, str):
            return record(0x204, "4HB", row, column, 0, len(item), 1, tail=item.encode("utf-16le"))
        if isinstance(item, bool):
            return record(0x205, "3H2B", row, column, 0, item, 0)
        if dated := isinstance(item, datetime.datetime):
            item = (item - datetime.datetime(1899, 12, 30)) / datetime.timedelta(1)
        return b"" if item is None else record(0x203, "3Hd", row, column, dated, item)

    def part(kind, records):
        return record(0x809, "2H12x", 0x600, kind) + b"".join(records) + record(0xA)

    pages = [
        part(0x10, (cell(r, c, item) for r, row in enumerate(rows) for c, item in enumerate(row)))
        for rows in sheets.values()
    ]
    styles = [record(0xE0, "2H16x", 0, form) for form in (0, 22)]  # general; date and time
    index = [
        record(0x85, "IH2B", 2048 * at, 0, len(title), 1, tail=title.encode("utf-16le"))
        for at, title in enumerate(sheets, 1)
    ]
    stream = b"".join(page.ljust(2048, b"\0") for page in [part(5, styles + index), *pages])

    def entry(name, kind, child, start, size):
        text = f"{name}\0".encode("utf-16le")
        return struct.pack("<64sH2B3i36xiQ", text, len(text), kind, 1, -1, -1, child, start, size)

    # Sector 0 chains the sectors, sector 1 is the directory, and the stream follows.
    head = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x10i", 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    chain = [-3, -2, *range(3, 2 + len(stream) // 512), -2]
    folder = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, len(stream))
    path.write_bytes(
        head.ljust(512, b"\xff")
        + struct.pack(f"<{len(chain)}i", *chain).ljust(512, b"\xff")
        + folder.ljust(512, b"\0")
        + stream
    )


@pytest.mark.parametrize(("name", "save"), [("book.xls", write_xls), ("book.ods", write_ods)])
def test_a_workbook_gives_what_csv_gives(name, save, tmp_path, write, contents):
    files = [
        write(
            "".join(",".join("" if c is None else str(c) for c in row) + "\n" for row in rows),
            f"{title}.csv",
        )
        for title, rows in SHEETS.items()
    ]
    titled = {title: [["Report"], [None], *rows] for title, rows in SHEETS.items()}
    save(path := tmp_path / name, titled | {"empty": []})
    database = read(path, keys="who,at")
    assert len(database.tables) == 4
    assert contents(database) == contents(read(files, keys="who,at"))
    assert "above the table" in describe(database)
    with pytest.raises(Error, match="as a workbook"):
        read(write(path.read_bytes()[:600], name))


TRIPLES = """<http://e/ann> <http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <http://e/Person> .
<http://e/ann> <http://e/knows> <http://e/zoé> .
<http://e/ann> <http://e/age> "30.5"^^<http://www.w3.org/2001/XMLSchema#decimal> .
<http://e/zoé> <http://e/lives> _:town .
<http://e/zoé> <http://e/age> "41" .
"""
XML = """<!DOCTYPE rdf:RDF [<!ENTITY e "http://e/">]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://e/">
<Person rdf:about="&e;ann">
  <knows rdf:resource="&e;zoé"/>
  <age rdf:datatype="http://www.w3.org/2001/XMLSchema#decimal">30.5</age>
</Person>
<rdf:Description rdf:about="&e;zoé"><lives rdf:parseType="Resource"/><age>41</age>
</rdf:Description>
</rdf:RDF>
"""


@pytest.mark.parametrize("name", ["graph.rdf", "graph.owl", "graph.rdf.gz"])
def test_rdf_xml_gives_what_n_triples_gives(name, write, contents):
    data = gzip.compress(XML.encode()) if name.endswith(".gz") else XML
    assert contents(read(write(data, name))) == contents(read(write(TRIPLES, "graph.nt")))


def test_a_graph_keeps_what_it_says_of_itself(write, listed):
    graph = read(write(XML.replace("&e;ann", ""), "graph.rdf")).table("graph")
    assert ("<graph>", "http://e/knows", "http://e/zoé", 1) in listed(graph)


@pytest.mark.parametrize(
    ("data", "message"),
    [(XML.partition("<rdf:Description")[0], "line 7"), (XML.encode("latin-1"), "UTF-8.*line 4")],
    ids=["cut short", "Latin-1"],
)
def test_bad_rdf_xml_is_refused_with_its_line(data, message, write):
    with pytest.raises(Error, match=message):
        read(write(data, "graph.rdf"))


def test_rdf_xml_reads_nothing_else(write):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        for place in (url, write("41", "age.txt").as_uri()):
            text = XML.replace("]>", f'<!ENTITY x SYSTEM "{place}">]>').replace(">41<", ">&x;<")
            with pytest.raises(Error, match="ENTITY"):
                read(write(text, "graph.rdf"))
        read(write(XML.replace("rdf:RDF [", f'rdf:RDF SYSTEM "{url}" ['), "graph.rdf"))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["graph.jsonld", "graph.nq", "graph.xml.gz"])
def test_other_spellings_of_rdf_are_not_taken_for_tables(name, write):
    data = gzip.compress(XML.encode()) if name.endswith(".gz") else TRIPLES
    with pytest.raises(Error, match="save a graph as N-Triples"):
        read(write(data, name))
