"""Reading options of the wrong type."""

import numpy as np
import pandas as pd
import pytest

from latentdb.errors import Error
from latentdb.readers import READ_OPTIONS, read

FRAME = pd.DataFrame({"a": list("xyzx"), "b": list("pqqq"), "value": [1.0, 2, 3, 4]})
MISFITS = {
    **{name: [[["a"]], {"a": 1}, True, b"a"] for name in ("keys", "value", "attributes", "tables")},
    **{name: [["a"], np.array(["a", "b"])] for name in ("relation", "kind", "unlisted", "weight")},
    "header": ["yes", np.array([True, False])],
    "decimal": [[","], ";"],
    "schema": [["a.toml"], 3],
    "same": [[None], {"a": "b"}],
}


@pytest.mark.parametrize("name", READ_OPTIONS)
def test_an_option_of_the_wrong_type_is_named(name):
    for setting in [2.5, object(), len, *MISFITS.get(name, ())]:
        with pytest.raises(Error, match=f"^{name} must be "):
            read(FRAME, **{name: setting})


def test_a_schema_is_checked_alike():
    with pytest.raises(Error, match="table data: relation must be the name of one column; got"):
        read(FRAME, schema={"tables": {"data": {"relation": ["a"]}}})
    with pytest.raises(Error, match="schema: same must be "):
        read(FRAME, schema={"tables": {"data": {}}, "same": 2.5})


@pytest.mark.parametrize("keys", ["a,b", ("a", "b"), np.array(["a", "b"]), FRAME.columns[:2]])
def test_names_may_come_in_any_sequence(keys):
    table = read(FRAME, keys=keys, same=keys).table()
    assert table.keys == ("a", "b")
    assert table.domains[0] is table.domains[1]
