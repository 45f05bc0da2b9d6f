"""Reading a table in whatever form it was saved, by its content and not by its name."""

from thinwood._files.tables.reading import read_table
from thinwood._files.tables.table import Expected, Table
from thinwood._files.tables.writing import as_cells, write_table

__all__ = ["Expected", "Table", "as_cells", "read_table", "write_table"]
