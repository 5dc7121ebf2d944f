"""The share of true facts that are unlisted, as it is stated beside answers."""

from collections.abc import Iterable, Mapping
from typing import Any

from latentdb.fitted.answerer import Answerer


def shares_used(answerers: Iterable[Answerer], given: float | None) -> dict[str, Any]:
    """`missing`, and in `missing_is` where it comes from: by table, if the tables differ."""
    found = {
        one.table.name: (one.share(given), _origin(one, given))
        for one in answerers
        if one.uses_missing
    }
    if len(set(found.values())) == 1:
        return dict(zip(("missing", "missing_is"), found.popitem()[1], strict=True))
    by_table = ({name: pair[n] for name, pair in found.items()} for n in (0, 1))
    return dict(zip(("missing", "missing_is"), by_table, strict=True)) if found else {}


def _origin(answerer: Answerer, given: float | None) -> str:
    return "estimated" if given is None and answerer.calibrator.estimated else "assumed"


def in_words(used: Mapping[str, Any]) -> list[str]:
    """A sentence for each share in `shares_used`."""
    shares, origins = used.get("missing", {}), used.get("missing_is", {})
    if not isinstance(shares, Mapping):
        shares, origins = {"": shares}, {"": origins}
    return [
        f"It is {origins[name]} that {round(100 * share, 2):g}% of the true facts"
        f"{name and ' of ' + name} are unlisted; --missing sets that."
        for name, share in shares.items()
    ]
