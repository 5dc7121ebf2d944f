import pytest

from latentdb.readers import summarize


@pytest.fixture
def write(tmp_path):
    """Saves text, byte for byte, and gives its path."""

    def write(text, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def listed():
    """A table's observations as (label, ..., value), in its own order."""

    def listed(source):
        table = source.table() if hasattr(source, "tables") else source
        labels = [
            domain.labels[row] for domain, row in zip(table.domains, table.cells, strict=True)
        ]
        return list(zip(*labels, table.values.tolist(), strict=True))

    return listed


@pytest.fixture
def contents(listed):
    def contents(database):
        about = summarize(database)
        return about["tables"], about["domains"], [listed(table) for table in database.tables]

    return contents
