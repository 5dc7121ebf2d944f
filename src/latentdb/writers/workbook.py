"""Excel workbooks. Arrow builds the XML a column at a time, where libraries go cell by cell."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import BinaryIO
from xml.sax.saxutils import quoteattr

import pyarrow as pa
import pyarrow.compute as pc

from latentdb.errors import Error
from latentdb.tables.mixed import as_strings, by_type
from latentdb.writers.delimited import BLOCK_ROWS, joined

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_575, 16_384, 32_767
UNIX_DAY, FIRST_TRUE_DAY = 25_569, 61
"""Excel's numbers for 1970-01-01, and for 1900-03-01, before which its calendar is wrong."""

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_STYLES = (  # Styles 1, 2 and 3 show a date, a date with its time, and a time.
    f'<styleSheet {_MAIN}><numFmts><numFmt numFmtId="164" formatCode="yyyy\\-mm\\-dd"/>'
    '<numFmt numFmtId="165" formatCode="yyyy\\-mm\\-dd\\ hh:mm:ss"/></numFmts>'
    '<fonts><font><sz val="11"/><name val="Calibri"/></font></fonts><fills>'
    '<fill><patternFill patternType="none"/></fill>'
    '<fill><patternFill patternType="gray125"/></fill>'
    "</fills><borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs><cellXfs>"
    + "".join(f'<xf numFmtId="{n}" applyNumberFormat="1"/>' for n in (0, 164, 165, 21))
    + '</cellXfs><cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
    "</styleSheet>"
)
_UNWRITABLE = r"[\x00-\x08\x0b-\x1f]|_x[0-9A-Fa-f]{4}_"


def write_workbook(tables: Mapping[str, pa.Table], file: BinaryIO) -> None:
    """One worksheet for each table."""
    for name, rows in tables.items():
        if len(rows) > MOST_ROWS or rows.num_columns > MOST_COLUMNS:
            raise Error(f"{name} is larger than a worksheet can be; write .csv or .parquet.")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name, text in _parts(_titles(list(tables))).items():
            book.writestr(name, text)
        for number, rows in enumerate(tables.values(), 1):
            large = 50 * len(rows) * rows.num_columns + rows.nbytes > zipfile.ZIP64_LIMIT
            with book.open(f"xl/worksheets/sheet{number}.xml", "w", force_zip64=large) as sheet:
                for block in _worksheet(rows):
                    sheet.write(block)


def _titles(names: list[str]) -> list[str]:
    """Distinct, of at most 31 characters, and without those that Excel forbids."""
    titles: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        title = re.sub(r"[\x00-\x1f\[\]:*?/\\]|^'|'$", "_", name[:31])
        title = f"{title[:25]}_{number}" if title.casefold() in titles else title
        titles[title.casefold()] = title
    return list(titles.values())


def _parts(titles: list[str]) -> dict[str, str]:
    def links(*targets: tuple[str, str]) -> str:
        each = (
            f'<Relationship Id="r{at}" Type="{_LINKS}/{kind}" Target="{target}"/>'
            for at, (kind, target) in enumerate(targets, 1)
        )
        space = f"{_SCHEMAS}/package/2006/relationships"
        return f'<Relationships xmlns="{space}">{"".join(each)}</Relationships>'

    parts = [("worksheet", f"worksheets/sheet{at + 1}.xml") for at in range(len(titles))]
    parts.append(("styles", "styles.xml"))
    vendor = "application/vnd.openxmlformats"
    types = "".join(
        f'<Override PartName="/xl/{path}" '
        f'ContentType="{vendor}-officedocument.spreadsheetml.{kind}+xml"/>'
        for kind, path in [("sheet.main", "workbook.xml"), *parts]
    )
    sheets = "".join(
        f'<sheet name={quoteattr(title)} sheetId="{at}" r:id="r{at}"/>'
        for at, title in enumerate(titles, 1)
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default '
        f'Extension="rels" ContentType="{vendor}-package.relationships+xml"/>{types}</Types>',
        "_rels/.rels": links(("officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}"><sheets>{sheets}</sheets>'
        "</workbook>",
        "xl/_rels/workbook.xml.rels": links(*parts),
        "xl/styles.xml": _STYLES,
    }


def _worksheet(rows: pa.Table) -> Iterator[bytes]:
    # Wide enough for a date with its time, which Excel would otherwise show as ####.
    yield f'<worksheet {_MAIN}><sheetFormatPr defaultColWidth="19" defaultRowHeight="15"/>'.encode()
    yield b"<sheetData>"
    yield joined("<row>", *(_texts(pa.array([name])) for name in rows.column_names), "</row>")
    for start in range(0, len(rows), BLOCK_ROWS):
        columns = rows.slice(start, BLOCK_ROWS).columns
        yield joined("<row>", *(by_type(c, _cells).fill_null("<c/>") for c in columns), "</row>")
    yield b"</sheetData></worksheet>"


def _cells(values: pa.Array) -> pa.Array:
    """What a worksheet cannot hold exactly, such as an id of 16 digits, is written as text."""
    kind, types = values.type, pa.types
    if types.is_boolean(kind):
        return _numbers(values.cast(pa.int8()), ' t="b"')
    if types.is_time(kind):
        return _numbers(_days(values.cast(pa.time64("us"), safe=False)), ' s="3"')
    if types.is_date(kind) or (types.is_timestamp(kind) and not kind.tz):
        days = pc.add(_days(values.cast(pa.timestamp("us"), safe=False)), UNIX_DAY)
        cells = _numbers(days, ' s="1"' if types.is_date(kind) else ' s="2"')
        fits = pc.greater_equal(days, FIRST_TRUE_DAY)
    elif types.is_floating(kind):
        cells, fits = _numbers(values), pc.is_finite(values)
        values = pc.if_else(pc.is_nan(values), None, values)
    elif types.is_integer(kind) or types.is_decimal(kind):
        cells = _numbers(values)
        fits = pc.less(pc.abs(values.cast(pa.float64(), safe=False)), 1e15)
    else:
        return _texts(values)
    return pc.if_else(fits, cells, _texts(values)) if fits.false_count else cells


def _days(microseconds: pa.Array) -> pa.Array:
    return pc.divide(microseconds.cast(pa.int64()).cast(pa.float64(), safe=False), 86_400e6)


def _numbers(values: pa.Array, attributes: str = "") -> pa.Array:
    return pc.binary_join_element_wise(f"<c{attributes}><v>", as_strings(values), "</v></c>", "")


def _texts(values: pa.Array) -> pa.Array:
    """Inline strings, which are never taken for formulas or numbers."""
    encoded = as_strings(values).dictionary_encode()
    text = encoded.dictionary
    if len(text) and pc.max(pc.utf8_length(text)).as_py() > MOST_CHARACTERS:
        raise Error(
            f"A value has more than the {MOST_CHARACTERS:,} characters that a worksheet's cell "
            "holds; write .csv, .parquet or .sqlite."
        )
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")):
        text = pc.replace_substring(text, character, entity)
    if (odd := pc.match_substring_regex(text, _UNWRITABLE)).true_count:
        coded = [re.sub(_UNWRITABLE, _coded, one) for one in text.filter(odd).to_pylist()]
        text = pc.replace_with_mask(text, odd, pa.array(coded))
    padded = pc.match_substring_regex(text, r"^\s|\s$")
    opening = pc.if_else(padded, '<t xml:space="preserve">', "<t>")
    cells = pc.binary_join_element_wise('<c t="inlineStr"><is>', opening, text, "</t></is></c>", "")
    return cells.take(encoded.indices)


def _coded(match: re.Match[str]) -> str:
    return f"_x{ord(match[0][0]):04X}_{match[0][1:]}"
