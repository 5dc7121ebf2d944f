"""Values as they may be shown: text that stays text, and numbers that JSON can hold."""

import math
import re
from collections.abc import Mapping
from typing import Any

_UNSHOWN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Spell out the characters that a terminal would obey, XML forbids, or reorder other text."""
    return _UNSHOWN.sub(lambda code: ascii(code[0])[1:-1], str(text))


def plain(value: Any) -> Any:
    """Python's own types, with None for the NaN and infinities that JSON lacks."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
