"""Time one epoch of every preset through `hopline compare`, against torch-rechub's model where there is one."""

import argparse
import json
from pathlib import Path

from common import (
    DAY,
    DAY_COUNT,
    measure_rechub_throughput,
    open_temporary_directory,
    run_command,
    write_search_project,
    write_table_project,
)
from rechub_peer import MODEL_NAMES as BASELINE_MODEL_NAMES

from hopline.config.model import HEADS, PRESETS

BASELINE_ROW_COUNT = 41_000  # torch-rechub's throughput does not depend on the row count.
SETTINGS_BY_PRESET = {
    "autoint": {"model.options": {"head_size": 8}},  # torch-rechub supports only this size.
    "wide_deep_gr": {"graph.relations": {"u2i": {}, "i2u": {}}},
}


def report_presets(directory: Path, presets: list[str], *extra_options: str) -> None:
    """Train `presets` on the project in `directory`, and print one table row for each."""
    models = {preset: {"model.name": preset} | SETTINGS_BY_PRESET.get(preset, {}) for preset in presets}
    settings = ["--set", f"compare.models={json.dumps(models)}", "--set", "compare.workers=1"]
    options = ["--seeds", 1, "--test-days", 0, "--json", *extra_options]
    comparison = json.loads(run_command(directory, "hopline", "compare", *presets, *settings, *options).stdout)
    for preset, metrics in comparison["models"].items():
        throughput = metrics["rows_per_second"]
        baseline_cells = "|"
        if preset in BASELINE_MODEL_NAMES:
            baseline_throughput = measure_rechub_throughput(directory, preset, "--rows", BASELINE_ROW_COUNT)
            baseline_cells = f"{baseline_throughput:,.0f} | {throughput / baseline_throughput:.1f}×"
        print(f"| `{preset}` | {throughput:,.0f} | {baseline_cells} |", flush=True)


def main(row_count: int, presets: list[str]) -> None:
    search_presets = [preset for preset in presets if preset not in HEADS]
    table_presets = [preset for preset in presets if preset in HEADS]
    print("| preset | hopline, rows/s | torch-rechub, rows/s | ratio |\n|---|---|---|---|")
    with open_temporary_directory() as root:
        if search_presets:
            write_search_project(root / "search", DAY_COUNT, row_count // DAY_COUNT, seed=4, skew=0.9)
            report_presets(root / "search", search_presets, "--date", DAY)
        if table_presets:
            write_table_project(root / "fields", row_count, seed=4, skew=0.9)
            report_presets(root / "fields", table_presets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=250_000, help="the total number of generated rows")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=PRESETS,
        default=list(PRESETS),
        help="the presets to time; hopline compare needs two or more heads, and two or more other presets, or none",
    )
    arguments = parser.parse_args()
    main(arguments.rows, arguments.only)
