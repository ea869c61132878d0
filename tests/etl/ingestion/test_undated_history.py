"""A day sees the attributes and links that were known before it."""

import numpy as np
import pytest

from hopline.errors import InputError
from hopline.storage.snapshot import Snapshot
from hopline.train.data.attributes import read_attributes
from tests.reference import naive

SOURCES = {
    "events": {"path": "logs"},
    "items": {"path": "items.csv", "features": {"clicks": "number", "text": "vector"}},
}


def ingest_day(project, day, catalog, **options):
    if not (project.directory / f"logs/{day}.csv").exists():
        project.write_file(f"logs/{day}.csv", f"time,user,item\n{day},u,a\n")
    header, *lines = catalog.splitlines()
    lines = [f"{line},{line.rpartition(',')[2]}|1" for line in lines]  # Each vector is (clicks, 1).
    project.write_file("items.csv", "\n".join([f"{header},text", *lines, ""]))
    return project.open(sources=SOURCES).ingest(day, **options)


def read_clicks(project, day):
    """Return the values that the items a, b and c have on `day`, with -1 for a missing value."""
    config = project.configure()
    attributes = read_attributes(config, {"items": Snapshot.load_latest(config.lake, "items")}, 20210701)["items"]
    keys = np.array([naive.compute_key("item", item) for item in "abc"])
    _, numbers = attributes.gather(keys, day)
    expected_vectors = np.nan_to_num(np.hstack([numbers, np.ones_like(numbers)]) / np.hypot(numbers, 1))
    np.testing.assert_allclose(attributes.gather_vectors(keys, day)["text"], expected_vectors, atol=1e-6)
    return np.nan_to_num(numbers[:, 0], nan=-1).tolist()


def test_changed_undated_file_applies_from_the_next_day(project):
    ingest_day(project, 20210601, "item,clicks\na,1\nb,2\n")
    ingest_day(project, 20210602, "item,clicks\na,5\nb,2\nc,3\n")
    ingest_day(project, 20210603, "item,clicks\na,5\nc,4\n")
    assert [read_clicks(project, day) for day in range(20210601, 20210605)] == [
        [1, 2, -1],
        [1, 2, -1],
        [5, 2, 3],
        [5, -1, 4],
    ]
    assert len(project.read_table("items")) == 6  # Only the differences are stored.
    assert not project.open().ingest(20210603)["built"]

    with pytest.raises(InputError, match=r"items\.csv has no usable row"):
        ingest_day(project, 20210603, "item,clicks\n")
    ingest_day(project, 20210603, "item,clicks\na,7\n", drop_stored=["items"])
    assert read_clicks(project, 20210601) == read_clicks(project, 20210604) == [7, -1, -1]


def test_catalog_with_only_the_latest_rows_keeps_the_earlier_ones(project):
    ingest_day(project, 20210604, "item,time,clicks\na,2021-06-01,1\nb,2021-06-01,2\n")
    ingest_day(project, 20210604, "item,time,clicks\na,2021-06-03,9\nb,2021-06-01,3\n")
    assert read_clicks(project, 20210603) == [1, 3, -1]
    assert read_clicks(project, 20210604) == [9, 3, -1]


def test_changed_undated_links_apply_from_the_next_day(project):
    sources = {"events": {"path": "logs"}, "links": {"friends": {"path": "friends.csv"}}}
    for day, links in ((20210601, "u,v\nu,w\n"), (20210602, "u,v\nu,x\n")):
        project.write_file(f"logs/{day}.csv", f"time,user,item\n{day},u,a\n")
        project.write_file("friends.csv", f"src,dst\n{links}")
        project.open(sources=sources).ingest(day)
    project.open("graph.relations={friends: {}}").graph(20210603, first=20210602)
    lists = {row["date"]: (row["dst"], row["weight"]) for row in project.read_table("neighbors")}
    assert lists == {20210602: (["v", "w"], [1, 1]), 20210603: (["v", "x"], [1, 1])}
