"""The `hopline init` command on files that were not prepared for hopline."""

import gzip
import json
import re

import pandas as pd
import pytest
import yaml

from hopline.config.published import PUBLISHED_DATASETS
from hopline.schema import dates
from tests.support import shop

DAYS = dates.list_days_between(20210610, 20210614)


def run_init(project, *paths, overrides=()):
    """Run `hopline init --json`, and return its result and the settings in the file that it wrote."""
    absolute_paths = [str(project.directory / path) for path in paths]
    result = json.loads(project.run_command("init", *absolute_paths, "--json", overrides=overrides))
    return result, yaml.safe_load(project.config_file.read_text(encoding="utf-8"))


def run_failing_init(project, path, capsys):
    """Assert that `hopline init` exits with the status of an `InputError`, and return its standard error."""
    with pytest.raises(SystemExit) as exit_info:
        run_init(project, path)
    assert exit_info.value.code == 2
    return capsys.readouterr().err


def list_next_commands(result):
    """Return the suggested commands without the program name and the `--config` option."""
    return [" ".join(command[1:-2]) for command in result["next"]]


def write_sales_export(project):
    for day in DAYS:
        log = shop.generate_day_log(day, 20)
        columns = {
            "InvoiceNo": log["request"],
            "Stock Code": log["item"],
            "Qty": log["position"] - 1,
            "LastLogin": "2020-01-01",
            "InvoiceDate": log["time"].dt.strftime("%d.%m.%Y %H:%M"),
            "customerID": log["user"],
            "Action": "Purchase" if day == DAYS[-1] else "view",
        }
        content = "Sales export\n\n" + pd.DataFrame(columns).to_csv(sep=";", index=False)
        project.write_file(f"data/sales {day}.csv", content)
    project.write_file(
        "data/catalog.csv", "sku;name;price;tags;brand: no;clicks\ni1;Mug;2,50;a|b;7;3\ni2;Cup;1.200,00;b;7;3\n"
    )
    project.write_file("data/stores.csv", "store,town\n1,A\n")
    project.write_file("data/notes.pdf", "%PDF")


def write_click_table(project, days_of_month):
    """Write a table in which only clicked rows have a true `paid`, so that the column leaks the label."""
    rows = [
        {
            "Click": hour % 2,
            "time": f"1410{day}{hour:02}",
            "site": "b" if hour % 3 == 0 else "a",
            "bid": hour / 8,
            "paid": hour % 4 == 1,
        }
        for day in days_of_month
        for hour in range(24)
    ]
    project.write_file("rows.csv", rows)


def test_sales_export_becomes_events_and_attributes(project):
    write_sales_export(project)
    project.write_file("data/cut.csv.gz", gzip.compress(b"time,user,item\n" + b"2021-06-10,u,i\n" * 500_000)[:-9])
    project.write_file("data/schema.json", '{\n  "version": 1\n}')
    result, settings = run_init(project, "data")

    assert settings["sources"] == {
        "events": {
            "path": "data/sales *.csv",
            "time_format": "d.M.yyyy[ H:mm[:ss]]",
            "columns": {"time": "InvoiceDate", "user": "customerID", "item": "Stock Code", "session": "InvoiceNo"}
            | {"event_type": "Action"},
            "event_weights": {"view": 1, "purchase": 5},
            "where": "Qty > 0",
        },
        "items": {
            "path": "data/catalog.csv",
            "columns": {"item": "sku", "title": "name"},
            "features": {"tags": "categories", "brand: no": "category"},
        },
    }
    for feature in ("price: number", "clicks: category"):
        assert re.search(f"^# +{feature} +# an undated number", result["text"], re.MULTILINE)
    assert settings["train"] == {"days": 3, "valid_days": 1}
    assert settings["graph"]["window_days"] == 7
    expected_summary = {"files": 5, "rows": 400, "first": DAYS[0], "last": DAYS[-1], "days": 5, "rejected": {}}
    assert result["sources"]["events"] == expected_summary
    skipped_files = {path.rpartition("/")[2] for path in result["skipped"]}
    assert skipped_files == {"notes.pdf", "schema.json", "cut.csv.gz", "stores.csv"}
    assert list_next_commands(result) == ["train --date 20210613", "score --date 20210614", "compare --date 20210613"]
    assert (project.directory / "hopline.schema.json").exists()


def test_text_output_summarizes_each_source(project):
    write_sales_export(project)
    output = project.run_command("init", str(project.directory / "data"))
    assert "events: 400 rows on 5 days, 20210610 to 20210614, from 5 files" in output


def test_existing_config_file_is_not_overwritten(project, capsys):
    write_sales_export(project)
    project.write_file(project.config_file.name, "# A file written by hand.\n")
    assert "exists" in run_failing_init(project, "data", capsys)
    assert project.config_file.read_text() == "# A file written by hand.\n"


def test_impression_features_are_commented_out(project):
    log = pd.concat(shop.generate_day_log(day, 20) for day in DAYS)
    log = log.rename(columns={"label": "is_clicked", "user": "Kunde"})
    log.assign(dwell=log["is_clicked"] * 1.5).to_parquet(project.directory / "log.parquet", index=False)
    _, settings = run_init(project, "log.parquet", overrides=["columns.user=Kunde", "timezone=Asia/Shanghai"])
    columns = {"time": "time", "user": "Kunde", "label": "is_clicked", "item": "item", "request": "request"}
    assert settings["sources"] == {"impressions": {"path": "log.parquet", "columns": columns}}

    uncommented_text = project.config_file.read_text().replace("\n#     ", "\n    ")
    project.config_file.write_text(uncommented_text)
    config = project.configure()
    assert config.sources.impressions.features == {"position": "category", "dwell": "number"}
    assert config.timezone == "Asia/Shanghai"


def test_table_of_several_days_is_split_by_date(project):
    write_click_table(project, [20, 21, 22])
    result, settings = run_init(project, "rows.csv")
    assert settings["sources"]["table"]["time_format"] == "yyMMddHH"
    assert settings["sources"]["table"]["features"] == {"site": "category", "bid": "number"}
    assert list_next_commands(result)[0] == "train --date 20141021"


def test_table_of_one_day_is_split_at_random(project):
    write_click_table(project, [21])
    result, settings = run_init(project, "rows.csv")
    assert settings["sources"]["table"]["columns"] == {"label": "Click"}
    assert settings["sources"]["table"]["features"] == {"site": "category", "bid": "number", "time": "category"}
    assert list_next_commands(result) == ["train", "score"]


@pytest.mark.parametrize("dataset", PUBLISHED_DATASETS)
def test_published_dataset_is_recognized(project, dataset):
    header = PUBLISHED_DATASETS[dataset]["header"]
    cells = ["14102100" if column == "hour" else "1" for column in header]
    lines = [",".join(header), ",".join(cells)] if dataset == "avazu" else ["\t".join(cells)]
    project.write_file("train.gz", gzip.compress("\n".join(lines).encode()))
    _, settings = run_init(project, "train.gz")
    assert settings["sources"]["table"]["published"] == dataset


def test_tickets_and_links_keep_their_default_windows(project):
    project.write_file("a.jsonl", '{"bookedAt": "2021-06-07", "pnr": 1, "buyer_id": "a", "passenger_id": "b"}')
    project.write_file("friends.tsv", "userID\tfriendID\na\tb\n")
    result, settings = run_init(project, "a.jsonl", "friends.tsv")
    ticket_columns = {"time": "bookedAt", "order": "pnr", "buyer": "buyer_id", "passenger": "passenger_id"}
    assert settings["sources"]["tickets"]["columns"] == ticket_columns
    assert settings["sources"]["links"]["friends_links"]["columns"] == {"src": "userID", "dst": "friendID"}
    assert "graph" not in settings
    assert list_next_commands(result) == ["graph --date 20210608"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,user,item\n06/07/2021,a,b\n06/08/2021,a,b\n", "could be d/M/yyyy.* or M/d/yyyy.*time_format="),
        ("date,user,item\n2021-06-07,a,b\n", "one day of rows"),
        ("Datum,Kunde,Ware\n2021-06-07,a,b\n", "(?s)--set columns.*Datum, Kunde, Ware"),
        ("2021-06-07,a,b\n", "no header row"),
        ("date,user,item\n".encode("utf-16"), "--set encoding"),
    ],
    ids=["time_format", "one day", "columns", "header", "encoding"],
)
def test_failed_inference_writes_no_config_file(project, capsys, content, message):
    project.write_file("log.csv", content)
    assert re.search(message, run_failing_init(project, "log.csv", capsys))
    assert not project.config_file.exists()


def test_request_lists_and_user_histories_become_impressions_and_events(project):
    requests = pd.concat(shop.generate_day_log(day, 20) for day in DAYS).groupby("request")
    columns = {
        "impression_id": requests["request"].first(),
        "article_id": "page",
        "impression_time": requests["time"].first(),
        "read_time": 3.5,
        "article_ids_inview": requests["item"].agg(list),
        "article_ids_clicked": requests["item"].agg(lambda items: [items.iloc[-1]]),
        "user_id": requests["user"].first(),
    }
    behaviors = pd.DataFrame(columns)
    project.write_file("data/behaviors.parquet", behaviors.to_parquet(index=False))
    times = list(pd.date_range("2021-06-08", periods=2))
    history = {"user_id": behaviors["user_id"].iloc[0], "timestamps": times, "article_id_history": ["a", "b"]}
    project.write_file("data/history.parquet", pd.DataFrame([history]).to_parquet())

    result, settings = run_init(project, "data")

    assert {name: source["columns"] for name, source in settings["sources"].items()} == {
        "events": {
            "time": ["timestamps", "impression_time"],
            "user": "user_id",
            "item": ["article_id_history", "article_ids_clicked"],
        },
        "impressions": {
            "time": "impression_time",
            "user": "user_id",
            "item": "article_ids_inview",
            "request": "impression_id",
            "clicked_items": "article_ids_clicked",
        },
    }
    assert "features" not in settings["sources"]["impressions"]
    row_counts = {name: source["rows"] for name, source in result["sources"].items()}
    assert row_counts == {"events": len(behaviors) + 2, "impressions": requests.size().sum()}
    assert list_next_commands(result)[0] == "train --date 20210613"


def test_clicks_label_impressions_and_one_class_is_reported(project):
    shown = [{"ts": f"2021-06-{day} 10:00", "user": "u", "request_id": day, "items": "a|b"} for day in (10, 11, 12)]
    project.write_file("data/shown.csv", shown)
    project.write_file("data/taps.csv", [{"ts": "2021-06-10 10:01", "request_id": 10, "item_id": "b"}])

    result, settings = run_init(project, "data")

    assert list(settings["sources"]) == ["impressions", "clicks"]
    assert settings["sources"]["impressions"]["list_separator"] == "|"
    assert result["next"] == []
    assert result["problem"] == "sources.impressions does not have both clicked and unclicked rows on 20210611"
