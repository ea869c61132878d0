"""Find the files that deliver the same rows for a day as another file does."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

import pyarrow as pa

from hopline.etl.ingestion.day_content import MIN_DISTINCTIVE_ROW_COUNT, Part, is_distinctive
from hopline.etl.sources.listing import is_file
from hopline.etl.sources.text_files import get_codec, open_file


def split_duplicates(parts: Mapping[str, Part]) -> tuple[dict[str, Part], list[Part]]:
    """Return the first delivery of each content among one day's `parts`, by URI, and the parts that repeat one."""
    files_by_content = defaultdict(list)
    for file in sorted(parts):
        files_by_content[parts[file].content].append(file)
    distinct_parts, duplicates = {}, []
    for files in files_by_content.values():
        copy_indices: dict[Hashable, int] = {}
        extents = filter(None, (parts[file].extent for file in files))
        has_few_rows = all(extent.row_count < MIN_DISTINCTIVE_ROW_COUNT for extent in extents)
        for file in files:
            delivery = _identify_delivery(file, parts[file], has_few_rows) if len(files) > 1 else None
            if delivery in copy_indices:
                duplicates.append(replace(parts[file], key=None, copy_index=copy_indices[delivery]))
            else:
                copy_indices[delivery] = len(copy_indices)
                distinct_parts[file] = replace(parts[file], copy_index=copy_indices[delivery])
    return distinct_parts, duplicates


def _identify_delivery(file: str, part: Part, has_few_rows: bool) -> Hashable:
    """Return a value that two parts with equal rows share if one repeats the other.

    A few rows with one timestamp are weak evidence, so their whole files must then agree in extent. If all the files
    have few rows, their decompressed bytes must agree.
    """
    extent = part.extent
    assert extent is not None
    if not has_few_rows:
        return (
            None if is_distinctive(part.row_count, part.first_time, part.last_time) else replace(extent, byte_count=0)
        )
    if not is_file(file):
        return file
    with open_file(file) as stream:
        return pa.input_stream(stream, get_codec(file)).read()
