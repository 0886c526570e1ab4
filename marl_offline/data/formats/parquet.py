"""A user's own table in a Parquet file."""

from pathlib import Path

from marl_offline.data.io.failures import decoding
from marl_offline.data.io.limits import check_declared, check_memory
from marl_offline.data.logs.sheets import Sheet, frame_sheet
from marl_offline.errors import require

NAME = "Parquet"


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read(path: Path) -> Sheet:
    require("pandas", "tables")
    with require("pyarrow.parquet", "tables").ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        values = max(values, file.metadata.num_rows)
        check_declared(values, path.stat().st_size)
        check_memory(8 * values)
        with decoding():
            frame = file.read().to_pandas()
    return frame_sheet(frame, NAME)
