"""Members that are fitted apart and combined on held-out cells: what `auto` chooses, by name."""

from dataclasses import dataclass

from latentdb.models.base import Model


@dataclass(frozen=True)
class Stack(Model):
    name, reads_cells = "stack", True
    members: tuple[str, ...] = ()
    """Each is `model | likelihood | penalty | solver`, of which the last fields may be left out."""

    def __post_init__(self) -> None:
        listed = isinstance(self.members, tuple) and all(isinstance(m, str) for m in self.members)
        self.require(listed and bool(self.members), "members must be a list of quoted recipes")
