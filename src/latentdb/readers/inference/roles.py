"""Which columns of a sheet are its keys, values, attributes, weight and relation."""

import re
from collections.abc import Sequence
from dataclasses import replace

from latentdb.errors import Error
from latentdb.readers.inference import attributes
from latentdb.readers.inference.ambiguity import SHORT, check_ambiguity, distinct_rows
from latentdb.readers.inference.links import shared
from latentdb.readers.inference.names import name_column
from latentdb.readers.options import MAX_ARITY, ReadOptions, column_of
from latentdb.readers.parts import make_part
from latentdb.readers.sheet import ROW_NUMBER, Sheet, column_names, count
from latentdb.readers.text.column import Text
from latentdb.readers.text.dates import DATE_LIKE
from latentdb.readers.text.numbers import number_like, parse_truths

VALUES = ("value", "count", "rating")


def prepare(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Name the axes of an array and the columns of bare triples, and drop empty columns."""
    if sheet.tensor:
        if sheet.named:
            return sheet
        axes = len(sheet.columns) - 1
        if options.keys and len(options.keys) != axes:
            raise Error(
                f"{sheet.origin} has {count(axes, 'axis', 'axes')}; give keys one name for each."
            )
        fields = [*(options.keys or list(sheet.columns)[:-1]), *(options.value or ["value"])[:1]]
        return replace(sheet.renamed(column_names(fields, sheet.origin)), named=True)
    mentioned = {column_of(name, sheet) for name in options.mentioned()}
    needed = mentioned | set(_called(list(sheet.columns), (*VALUES, "subject", "object")))
    empty = [
        name
        for name, column in sheet.columns.items()
        if isinstance(column, Text) and not len(column.filled) and name not in needed
    ]
    if 0 < len(empty) < len(sheet.columns):
        filled = {name: column for name, column in sheet.columns.items() if name not in empty}
        sheet = replace(sheet, columns=filled, fields=tuple(sheet.columns))
        if titled := [name for name in empty if not re.fullmatch(r"column\d+", name)]:
            sheet = sheet.remark(f"Left out of {sheet.name}, as empty: {', '.join(titled)}.")
    names = list(sheet.columns)
    if not sheet.named and mentioned.isdisjoint(names[:3]) and _are_triples(sheet):
        return sheet.renamed(["subject", "relation", "object", *names[3:]])
    return sheet


def _is_text(text: Text) -> bool:
    """Neither numbers nor dates."""
    labels = text.filled[:100]
    if not len(labels) or DATE_LIKE.fullmatch(labels[0].as_py()):
        return False
    return number_like(labels).mean() <= 0.5


def _are_triples(sheet: Sheet) -> bool:
    """Three columns of text, or linked entities round a text and at most one time or value."""
    if len(sheet.columns) not in (3, 4):
        return False
    first, middle, last, *more = (sheet.text(name) for name in sheet.columns)

    def is_value(text: Text) -> bool:
        return not _is_text(text) or parse_truths(text.labels) is not None

    if not _is_text(middle) or not all(map(is_value, more)):
        return False
    if not more and _is_text(first) and not is_value(last):
        return True
    return 4 * shared(first, last) > max(len(first.labels), len(last.labels))


def _called(columns: Sequence[str], words: Sequence[str]) -> list[str]:
    return [name for name in columns if name.casefold() in words]


def settle(
    sheet: Sheet, options: ReadOptions, sheets: Sequence[Sheet]
) -> tuple[Sheet, ReadOptions]:
    """The sheet with remarks on what is left out, and its options with every role filled in."""
    numbered = options.attributes and [key.casefold() for key in options.keys or ()] == [ROW_NUMBER]
    sheet = sheet.numbered() if numbered else sheet
    given = options = options.respelled(lambda name: column_of(name, sheet) or sheet.column(name))
    if sheet.tensor:
        *axes, value = list(sheet.columns)[: None if options.weight in (None, "none") else -1]
        options = replace(options, keys=axes, value=[value])
    free = [name for name in sheet.columns if name not in replace(options, bin={}).mentioned()]
    if options.keys is None and not options.value:
        options = _declared(sheet, options, free, sheets)
        free = [name for name in free if name not in (options.keys or ())]
    wide = options.keys is not None and given.keys is None
    if options.weight is None and not options.attributes and (options.facts or not wide):
        options = replace(options, weight=next(iter(_called(free, ["weight"])), None))
        free = [name for name in free if name != options.weight]
    if options.value is None and not options.attributes and (options.facts or not wide):
        options = replace(options, value=_called(free, VALUES))
        if options.kind == "classes" and not options.value and not wide:
            options = _last_as_class(options, free)
        free = [name for name in free if name not in (options.value or ())]
    if wide and options.attributes is None:
        sheet, options = attributes.choose(sheet, options, free, sheets)
    elif options.keys is not None and free:
        sheet = sheet.remark(f"Ignored in {sheet.name}: {', '.join(free)}.")
    elif options.keys is None:
        keys = [name for name in sheet.columns if name in free or name == options.relation]
        options = _with_relation(replace(options, keys=keys))
        check_ambiguity(
            sheet,
            options,
            given,
            alone=len(sheets) == 1,
            attempt=lambda way: make_part(*settle(sheet, way, sheets), prefer=None),
        )
    if options.attributes:
        options = attributes.with_kinds(sheet, options, sheets)
    if (
        (wide or options.attributes)
        and len(options.keys or ()) == 1
        and not (options.name or sheet.graph)
    ):
        options = replace(options, name=name_column(sheet, options))
    return sheet, _finished(sheet, options, wide)


def _with_relation(options: ReadOptions) -> ReadOptions:
    called = _called(options.keys or (), ("relation", "predicate"))
    return replace(options, relation=options.relation or next(iter(called), "none"))


def _last_as_class(options: ReadOptions, free: list[str]) -> ReadOptions:
    if options.keys is None or len(free) == 1:
        return replace(options, value=free[-1:])
    return replace(options, keys=options.keys[:-1], value=options.keys[-1:])


def _declared(
    sheet: Sheet, options: ReadOptions, free: list[str], sheets: Sequence[Sheet]
) -> ReadOptions:
    """The keys of a database's table, or of a wide table of entities."""
    foreign = [name for name in free if name in sheet.references]
    if len(sheet.primary) > 1:
        rest = [name for name in free if name not in sheet.primary]
        linking = any(name in foreign for name in sheet.primary)
        return replace(
            options,
            keys=list(sheet.primary),
            facts=linking or rest == _called(rest, (*VALUES, "weight")),
        )
    if len(foreign) > 1 and _is_link_table(sheet, foreign, sheets):
        return replace(options, keys=foreign, facts=True)
    if sheet.primary:
        return replace(options, keys=list(sheet.primary))
    if not free or options.relation or not (options.attributes or len(sheets) > 1):
        return options
    first = sheet.text(free[0])
    if len(first.filled) < len(sheet) - first.holds("").sum() or free[0] in options.bin:
        return options
    entities = options.attributes or _describes_entities(sheet, free)
    return replace(options, keys=free[:1]) if entities else options


def _is_link_table(sheet: Sheet, foreign: list[str], sheets: Sequence[Sheet]) -> bool:
    """Whether its foreign keys name a row, and its own key, if any, is a mere row number."""
    if any(table == sheet.name for other in sheets for table, _ in other.references.values()):
        return False
    texts = [sheet.text(name) for name in foreign]
    filled = not any(text.has_gaps for text in texts)
    return filled and (not sheet.primary or distinct_rows(texts) >= 0.9 * len(sheet))


def _describes_entities(sheet: Sheet, free: list[str]) -> bool:
    """Given a first column without repeats, which in a short table of facts may be chance."""
    if len(free) < 2 or _called(free, ("subject", "relation", "predicate")):
        return False
    if len(sheet) >= SHORT:
        return True
    if len(free) == 2:
        return attributes.is_informative(sheet, free[1])
    return not _called(free, VALUES)


def _finished(sheet: Sheet, options: ReadOptions, wide: bool) -> ReadOptions:
    keys, value, others = options.keys or [], options.value or [], options.attributes or []
    options = replace(
        _with_relation(options),
        header=None if sheet.tensor else sheet.named,
        value=value,
        attributes=others,
        facts=not value and (not (others or wide) if options.facts is None else options.facts),
        weight=options.weight or "none",
    )
    if not keys:
        way = f", or give --keys {ROW_NUMBER} if each row describes one thing" if others else ""
        raise Error(
            f"{sheet.origin} has no column left to name a cell; choose some with --keys{way}."
        )
    if len(keys) > MAX_ARITY:
        raise Error(
            f"{sheet.origin} has {len(keys)} keys, and the limit is {MAX_ARITY}; choose some with "
            f"--keys, or model the columns of a wide table with --attributes.{sheet.header_hint}"
        )
    roles = [*keys, *value, *others, *options.columns, options.weight]
    for name in roles:
        if roles.count(name) > 1:
            raise Error(f"Column {name!r} of {sheet.origin} is given two roles; give it one.")
    if (relation := options.relation) not in (*keys, "none"):
        raise Error(f"The relation {relation!r} is not a key of {sheet.origin}; add it to --keys.")
    for name in options.bin:
        if name not in (*keys, *value, *others):
            raise Error(
                f"Cannot bin {name!r}, which is not a key of {sheet.origin}; add it to --keys."
            )
    return options
