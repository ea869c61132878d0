"""Write taggings.csv: Last.fm's taggings with the text of each tag, and with one time column for the date."""

from pathlib import Path

import pandas as pd

EXAMPLE_DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = EXAMPLE_DIRECTORY / "data"


def read_table(name: str) -> pd.DataFrame:
    """Read a file of the data set, either as published (.dat) or compressed under another extension."""
    file = next(DATA_DIRECTORY.glob(f"{name}.*"), None)
    if file is None:
        raise SystemExit(f"{DATA_DIRECTORY} does not contain {name}.dat; README.md says where to get it")
    return pd.read_csv(file, sep="\t", encoding="latin-1", keep_default_na=False)


def main() -> None:
    taggings = read_table("user_taggedartists").merge(read_table("tags"))
    taggings["time"] = pd.to_datetime(taggings[["year", "month", "day"]])
    taggings[["time", "userID", "tagValue", "artistID"]].to_csv(EXAMPLE_DIRECTORY / "taggings.csv", index=False)
    print(f"wrote {len(taggings):,} taggings")


if __name__ == "__main__":
    main()
