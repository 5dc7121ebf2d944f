"""Settings objects that can be written as text, such as `huber(threshold=2)`, and read back."""

import ast
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from latentdb.errors import Error
from latentdb.spelling import nearest

Part = TypeVar("Part")


@dataclasses.dataclass(frozen=True)
class Named:
    name: ClassVar[str]

    def __str__(self) -> str:
        """The name, then any settings that differ from their defaults."""
        settings = [
            repr(value) if field.name == "rank" else f"{field.name}={value!r}"
            for field in dataclasses.fields(self)
            if field.repr and (value := getattr(self, field.name)) != field.default
        ]
        return f"{self.name}({', '.join(settings)})" if settings else self.name

    def require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise Error(f"In {self}, {rule}.")


def _literal(node: ast.expr) -> Any:
    """A bare word is text, so that a shell needs no inner quotes."""
    match node:
        case ast.Name(id=word):
            return {"true": True, "false": False}.get(word, word)
        case ast.Dict(keys=keys, values=values):
            return {_literal(k): _literal(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_literal, items))
    return ast.literal_eval(node)


def parse(text: str, choices: Mapping[str, type[Part]], what: str) -> Part:
    """Build the choice that `text` names, with the settings in its brackets."""
    name, bracket, rest = text.partition("(")
    name = name.strip().lower().replace("_", "-")
    if name not in choices:
        hint = nearest(name, choices) or f" Choose from: {', '.join(choices)}."
        raise Error(f"There is no {what} {name!r}.{hint}")
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        named = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
        return choices[name](*map(_literal, call.args), **named)
    except Error:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError):
        fields = dataclasses.fields(choices[name])  # type: ignore[arg-type]
        settings = ", ".join(field.name for field in fields) or "no settings"
        raise Error(f"Cannot read the {what} {text!r}: {name} takes {settings}.") from None
