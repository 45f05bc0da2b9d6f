"""Reading a table in whatever form it was saved, by its content and not by its name."""

from thinwood._tables.reading import read_table
from thinwood._tables.table import Table, TableSchema
from thinwood._tables.writing import as_cells, write_table

__all__ = ["Table", "TableSchema", "as_cells", "read_table", "write_table"]
