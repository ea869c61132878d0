"""Write logs/impressions.parquet, with one row per shown article, and logs/events.parquet, with one row per click."""

from pathlib import Path

import pandas as pd

EXAMPLE_DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = EXAMPLE_DIRECTORY / "data"
LOG_DIRECTORY = EXAMPLE_DIRECTORY / "logs"
REQUEST_COLUMNS = {"impression_time": "time", "user_id": "user", "impression_id": "request"}
FEATURES = ["device_type", "is_subscriber"]  # Several other columns are known only after the request.


def read_impressions() -> pd.DataFrame:
    requests = pd.concat(
        pd.read_parquet(DATA_DIRECTORY / name / "behaviors.parquet") for name in ("train", "validation")
    )
    rows = requests.explode("article_ids_inview").rename(columns=REQUEST_COLUMNS | {"article_ids_inview": "item"})
    rows["label"] = [
        int(item in clicked) for item, clicked in zip(rows["item"], rows["article_ids_clicked"], strict=True)
    ]
    return rows[["time", "user", "request", "item", "label", *FEATURES]]


def read_earlier_clicks() -> pd.DataFrame:
    columns = {"impression_time_fixed": "time", "article_id_fixed": "item"}
    users = pd.read_parquet(DATA_DIRECTORY / "train/history.parquet", columns=["user_id", *columns])
    return users.explode(list(columns)).rename(columns=REQUEST_COLUMNS | columns).astype({"time": "datetime64[us]"})


def main() -> None:
    if not (DATA_DIRECTORY / "train").exists():
        raise SystemExit(f"{DATA_DIRECTORY} does not contain the directory train; README.md says where to get it")
    impressions = read_impressions()
    events = pd.concat([impressions.loc[impressions["label"] == 1, ["time", "user", "item"]], read_earlier_clicks()])
    LOG_DIRECTORY.mkdir(exist_ok=True)
    for name, rows in {"impressions": impressions, "events": events}.items():
        ids = rows.columns.intersection(["user", "request", "item"])
        rows.astype(dict.fromkeys(ids, str)).to_parquet(LOG_DIRECTORY / f"{name}.parquet", index=False)
        print(f"wrote {len(rows):,} {name}")


if __name__ == "__main__":
    main()
