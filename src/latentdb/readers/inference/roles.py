"""Which columns of a sheet are its keys, values, attributes, weight and relation."""

import re
from collections.abc import Sequence
from dataclasses import replace

from latentdb.errors import Error
from latentdb.readers.inference import attributes
from latentdb.readers.inference.ambiguity import SHORT, is_grid, is_wide, wide_hint
from latentdb.readers.inference.keys import row_key, with_own_references
from latentdb.readers.inference.links import shared
from latentdb.readers.inference.names import VALUES, called, name_column
from latentdb.readers.options import MAX_ARITY, ReadOptions, column_of
from latentdb.readers.parts import make_part
from latentdb.readers.rows import without_margins
from latentdb.readers.sheet import ROW_NUMBER, Sheet, column_names, count, find
from latentdb.readers.text.column import Text
from latentdb.readers.text.numbers import parse_truths


def prepare(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Name the axes of an array and the columns of bare triples, and drop what is no data."""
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
    sheet = without_margins(replace(sheet, decimal=options.decimal)).with_habits({})
    mentioned = {column_of(name, sheet) for name in options.mentioned()}
    needed = mentioned | set(called(list(sheet.columns), (*VALUES, "subject", "object")))
    empty = [
        name
        for name, column in sheet.columns.items()
        if isinstance(column, Text) and not len(column.filled) and name not in needed
    ]
    if 0 < len(empty) < len(sheet.columns):
        filled = {name: column for name, column in sheet.columns.items() if name not in empty}
        sheet = replace(
            sheet,
            columns=filled,
            fields=tuple(sheet.columns),
            primary=tuple(name for name in sheet.primary if name in filled),
            foreign=tuple(key for key in sheet.foreign if set(key.columns) <= set(filled)),
        )
        if titled := [name for name in empty if not re.fullmatch(r"column\d+", name)]:
            sheet = sheet.remark(f"Left out of {sheet.name}, as empty: {', '.join(titled)}.")
    names = list(sheet.columns)
    if not sheet.named and mentioned.isdisjoint(names[:3]) and _are_triples(sheet):
        return replace(sheet.renamed(["subject", "relation", "object", *names[3:]]), fields=())
    return sheet


def _are_triples(sheet: Sheet) -> bool:
    """Three columns of text, or linked entities round a text and at most one time or value."""
    if len(sheet.columns) not in (3, 4):
        return False
    first, middle, last, *more = (sheet.text(name) for name in sheet.columns)

    def is_value(text: Text) -> bool:
        return not text.is_words or parse_truths(text.labels) is not None

    if not middle.is_words or not all(map(is_value, more)):
        return False
    if not more and first.is_words and not is_value(last):
        return True
    return 4 * shared(first, last) > max(len(first.labels), len(last.labels))


def settle(
    sheet: Sheet, options: ReadOptions, sheets: Sequence[Sheet]
) -> tuple[Sheet, ReadOptions]:
    """The sheet with remarks on what is left out, and its options with every role filled in."""
    if [key.casefold() for key in options.keys or ()] == [ROW_NUMBER] and not sheet.tensor:
        sheet = sheet.numbered()
    given = options = options.respelled(lambda name: column_of(name, sheet) or sheet.column(name))
    sheet = replace(sheet, decimal=options.decimal)
    if sheet.tensor:
        *axes, value = list(sheet.columns)[: None if options.weight in (None, "none") else -1]
        options = replace(options, keys=axes, value=[value])
    unused = free = [n for n in sheet.columns if n not in replace(options, bin={}).mentioned()]
    if options.keys is None and not options.value:
        options = _declared(sheet, options, free, sheets)
        free = [name for name in free if name not in (options.keys or ())]
    if options.keys is not None and (given.keys is None or _names_rows(sheet, given, free)):
        if options.facts:
            options, free = _with_values(options, free)
        return _as_wide(sheet, options, free, sheets)
    options, free = _with_values(options, free)
    if options.keys is None:
        keys = [name for name in sheet.columns if name in free or name == options.relation]
        options = _with_relation(replace(options, keys=keys))
        if is_grid(sheet, options, given):
            return settle(sheet, replace(given, keys=keys[:-1], value=keys[-1:]), sheets)

        def attempt(way: ReadOptions) -> object:
            return make_part(*settle(sheet, way, sheets), prefer=None)

        if (options.attributes and not keys) or is_wide(
            sheet, options, given, len(sheets) == 1, attempt
        ):
            key = row_key(sheet, [name for name in unused if name not in given.bin]) or ROW_NUMBER
            sheet = sheet.numbered() if key == ROW_NUMBER else sheet
            free = [name for name in unused if name != key]
            return _as_wide(sheet, replace(given, keys=[key]), free, sheets)
        sheet = sheet.remark(*wide_hint(sheet, options))
    elif options.attributes and len(options.keys) == 1:
        return _as_wide(sheet, options, free, sheets)
    elif free:
        sheet = sheet.remark(f"Ignored in {sheet.name}: {', '.join(free)}.")
    if options.attributes:
        options = attributes.with_kinds(sheet, options, sheets)
    return sheet, _finished(sheet, options, wide=False)


def _names_rows(sheet: Sheet, given: ReadOptions, free: list[str]) -> bool:
    """Whether the one key given never repeats, so that only the others can be learnt."""
    keys = given.keys or []
    if len(keys) != 1 or not free or given.value is not None or given.attributes is not None:
        return False
    if keys == [ROW_NUMBER]:
        return True
    plain = not (given.kind or given.bin or called(free, VALUES))
    return plain and len(sheet.text(keys[0]).labels) == len(sheet) >= SHORT


def _with_values(options: ReadOptions, free: list[str]) -> tuple[ReadOptions, list[str]]:
    """Columns take the roles of weight and value by their names. The rest stay free."""
    if options.weight is None and not options.attributes:
        options = replace(options, weight=next(iter(called(free, ["weight"])), None))
        free = [name for name in free if name != options.weight]
    if options.value is None and not options.attributes:
        options = replace(options, value=called(free, VALUES))
        if options.kind == "classes" and not options.value and not options.facts:
            options = _last_as_class(options, free)
        free = [name for name in free if name not in (options.value or ())]
    return options, free


def _as_wide(
    sheet: Sheet, options: ReadOptions, free: list[str], sheets: Sequence[Sheet]
) -> tuple[Sheet, ReadOptions]:
    """Rows that describe things, whose keys are settled."""
    key, *others = options.keys or [""]
    if key and not (others or sheet.graph):
        declared = any(other.sql and other.foreign for other in sheets) and sheet.sql
        sheet = sheet if declared or key == ROW_NUMBER else with_own_references(sheet, key)
        name = options.name or name_column(sheet, key, [*free, *(options.attributes or ())])
        options, free = replace(options, name=name), [column for column in free if column != name]
    if options.attributes is None:
        sheet, options = attributes.choose(sheet, options, free, sheets)
    elif ignored := [name for name in free if name not in sheet.primary]:
        sheet = sheet.remark(f"Ignored in {sheet.name}: {', '.join(ignored)}.")
    if options.attributes:
        options = attributes.with_kinds(sheet, options, sheets)
    return sheet, _finished(sheet, options, wide=True)


def _with_relation(options: ReadOptions) -> ReadOptions:
    named = called(options.keys or (), ("relation", "predicate"))
    return replace(options, relation=options.relation or next(iter(named), "none"))


def _last_as_class(options: ReadOptions, free: list[str]) -> ReadOptions:
    if options.keys is None or len(free) == 1:
        return replace(options, value=free[-1:])
    return replace(options, keys=options.keys[:-1], value=options.keys[-1:])


def _declared(
    sheet: Sheet, options: ReadOptions, free: list[str], sheets: Sequence[Sheet]
) -> ReadOptions:
    """The keys of a database's table, or of a wide table of entities."""
    incoming = {key.to for other in sheets for key in other.foreign if key.table == sheet.name}
    if not incoming and len(sheet.primary) < 2 and (links := _linking_keys(sheet, free)):
        return replace(options, keys=links, facts=True)
    primary = list(sheet.primary)
    if len(incoming) == 1:  # a unique column that all others refer to serves better than the key
        unique = list(filter(None, (find(name, sheet.columns) for name in incoming.pop())))
        if unique and set(unique) != set(primary) and sheet.distinct(unique) == len(sheet):
            primary = primary if any(sheet.text(name).has_gaps for name in unique) else unique
    if len(primary) > 1:
        rest = [name for name in free if name not in primary]
        linking = any(name in sheet.references for name in primary)
        bare = rest == called(rest, (*VALUES, "weight"))
        return replace(options, keys=primary, facts=linking or bare)
    if primary:
        return replace(options, keys=primary)
    if not free or options.relation or not options.attributes or free[0] in options.bin:
        return options
    first = sheet.text(free[0])
    unique_first = len(first.filled) == len(sheet) - first.holds("").sum()
    return replace(options, keys=free[:1]) if unique_first else options


def _linking_keys(sheet: Sheet, free: list[str]) -> list[str]:
    """The first foreign keys that name a row, if the table's own key is a mere row number."""
    columns = [name for name in free if name in sheet.references and not sheet.text(name).has_gaps]

    def links(names: list[str]) -> bool:
        return not any(set(names) <= set(key.columns) for key in sheet.foreign)

    if len(columns) < 2 or not links(columns) or not (sheet.sql or sheet.primary):
        return []
    if set(sheet.primary) & set(sheet.references):
        return []
    choices = (columns[:size] for size in range(2, len(columns) + 1))
    for names in filter(links, choices):
        if sheet.distinct(names) == len(sheet):
            return names
    # Rows that repeat a cell could not keep their own values apart.
    rest = [name for name in free if name not in (*columns, *sheet.primary)]
    bare = rest == called(rest, (*VALUES, "weight"))
    nearly = not sheet.primary or sheet.distinct(columns) >= 0.9 * len(sheet)
    return columns if bare and nearly else []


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
        raise Error(f"{sheet.origin} has no column left to name a cell; choose some with --keys.")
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
