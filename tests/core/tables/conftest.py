import pytest

from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(saved):
    def read_columns(content, name="table.csv", **flags):
        return read_table(saved(content, name), TableOptions(**flags)).to_dict(as_series=False)

    return read_columns
