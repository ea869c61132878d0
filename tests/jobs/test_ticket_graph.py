"""The graph of a project whose only source is `tickets`."""

from datetime import UTC, datetime

import pytest

from hopline.errors import InputError
from tests.reference import naive
from tests.support.random_logs import DAYS, generate_tickets


def test_late_ticket_rebuilds_only_its_day_and_block(project):
    tickets = generate_tickets(1)
    project.write_file("tickets/all.csv", [*tickets, tickets[-1] | {"passenger": " "}])
    api = project.open(
        sources={"tickets": {"path": "tickets", "max_reject_share": 0.5}}, graph={"relations": {"bought_by": {}}}
    )
    api.graph(DAYS[-2])
    assert [row["reason"] for row in project.read_table("rejects")] == ["there is no passenger"]

    block_start = min(row["date"] for row in project.read_table("blocks64_tickets"))
    late_time = datetime.strptime(str(block_start), "%Y%m%d").replace(tzinfo=UTC)
    late_ticket = {"time": late_time, "order": "late", "buyer": "ann", "passenger": "newcomer"}
    project.write_file("tickets/late.csv", [late_ticket])
    built_days = api.graph(DAYS[-1])["built"]
    assert built_days["edges_tickets"] == [block_start, DAYS[-2]]
    assert built_days["blocks64_tickets"] == [block_start]

    all_tickets = naive.clean_rows([*tickets, late_ticket], UTC)
    expected = naive.compute_neighbors(
        all_tickets, DAYS[-1], "bought_by", top_n=20, window_days=365, rank_by="count", max_group=50
    )
    rows = project.read_table("neighbors", DAYS[-1])
    assert {row["src"]: list(zip(row["dst"], row["weight"], strict=True)) for row in rows} == expected

    with pytest.raises(InputError, match="need 'events' or 'impressions'"):
        api.samples(DAYS[-1])


def test_graph_is_empty_until_the_day_after_first_ticket(project):
    project.write_file("tickets.csv", "time,order,buyer,passenger\n2021-03-10,1,a,a\n")
    api = project.open(sources={"tickets": {"path": "tickets.csv"}}, graph={"pagerank": True})
    assert api.graph(20210310)["rows"] == {"neighbors": 0, "nodes": 0}
    api.graph(20210311)
    assert [(row["id"], row["group"], row["pagerank"]) for row in project.read_table("nodes")] == [("a", "a", 1)]
