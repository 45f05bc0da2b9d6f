import pytest

from thinwood._tables.dialect import Dialect
from thinwood._tables.reading import read_table
from thinwood._tables.table import TableSchema


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Under a name that says nothing, or the wrong thing, about the content."""
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content, target=None, expected=None, **dialect):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Dialect(**dialect), expected or TableSchema(target))

    return read
