"""A user's own table in a Parquet file."""

from pathlib import Path

from marl_offline.data.dataset import Dataset
from marl_offline.data.limits import check_declared, check_memory
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.logs.table import flat_frame, table_dataset
from marl_offline.errors import require

NAME = "Parquet"


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read(path: Path, time_limit: int | None, mapping: LogMapping) -> Dataset:
    require("pandas", "tables")
    with require("pyarrow.parquet", "tables").ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        values = max(values, file.metadata.num_rows)
        check_declared(values, path.stat().st_size)
        check_memory(8 * values)
        frame = file.read().to_pandas()
    origin = mapping.origin(NAME) | {"file": path.name}
    return table_dataset(Cells(flat_frame(frame), mapping), origin)
