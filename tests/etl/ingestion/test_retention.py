"""The lake keeps the rows of files that vanish, and holds each delivered row once."""

import os
import random
import shutil
from datetime import timedelta

import pytest
from deltalake import DeltaTable

from hopline.errors import InputError
from tests.support.event_files import DAYS, EventFiles

SEED_COUNT = int(os.environ.get("HOPLINE_TEST_SEEDS", 1))


@pytest.fixture
def files(project):
    return EventFiles(project, random.Random(1))


class Simulation:
    """Random changes to a source and its table. `expected` has the rows that have been delivered and not corrected."""

    def __init__(self, files, rng):
        self.files, self.rng = files, rng
        self.expected, self.rows_by_name, self.ingested_names = [], {}, set()

    def write(self, rows, suffix=".csv"):
        name = f"{self.rng.getrandbits(32):08x}{suffix}"
        self.files.write(name, rows)
        self.rows_by_name[name] = rows
        return name

    def remove(self, name):
        self.files.delete(name)
        self.ingested_names.discard(name)
        return self.rows_by_name.pop(name)

    def choose_name(self):
        """Return a file that has been ingested and not changed since. Another file always remains."""
        name = self.rng.choice(sorted(self.ingested_names))
        self.ingested_names.discard(name)
        return name

    def deliver(self):
        days = self.rng.sample(DAYS, self.rng.randint(1, 2))
        rows = [row for day in days for row in self.files.create_rows(day, self.rng.randint(10, 30))]
        rows += rows[:2]  # A file may have equal rows.
        self.expected += rows
        self.write(rows)

    def delete(self):
        self.remove(self.choose_name())

    def compress(self):
        self.write(self.remove(self.choose_name()), ".csv.gz")

    def compact(self):
        first, second = self.remove(self.choose_name()), self.remove(self.choose_name())
        self.write([*first, *(row for row in second if row not in first)])

    def split(self):
        rows = self.remove(self.choose_name())
        times = sorted(time for time, _, _ in rows)
        self.write([row for row in rows if row[0] < times[len(times) // 2]])
        self.write([row for row in rows if row[0] >= times[len(times) // 2]])

    def deliver_again(self):
        self.write(self.rows_by_name[self.choose_name()])

    def correct(self, is_renamed=False):
        name = self.choose_name()
        rows = self.rows_by_name[name]
        if any(set(rows) & set(other) for other_name, other in self.rows_by_name.items() if other_name != name):
            return  # It would be unknown which of two copies is right.
        wrong_row = self.rng.choice([row for row in rows if rows.count(row) == 1])
        # A row that is removed from a file with another name looks like a row of a vanished file.
        replacement = [(*wrong_row[:2], self.files.create_item())] if is_renamed or self.rng.random() < 0.5 else []
        self.expected.remove(wrong_row)
        self.expected += replacement
        self.rows_by_name[name] = [row for row in rows if row != wrong_row] + replacement
        if is_renamed:
            self.write(self.remove(name))
        else:
            self.files.write(name, self.rows_by_name[name])

    def correct_and_rename(self):
        self.correct(is_renamed=True)

    def delete_stored_rows(self):
        self.open_table().delete(self.rng.choice([f"date = {self.rng.choice(DAYS)}", "\"user\" = 'u3'"]))

    def optimize_table(self):
        self.open_table().optimize.z_order(["item"])

    def restore_table(self):
        table = self.open_table()
        table.restore(self.rng.randrange(table.version()))

    def delete_private_directory(self):
        shutil.rmtree(self.files.project.directory / "lake/_hopline", ignore_errors=True)

    def open_table(self):
        return DeltaTable(self.files.project.directory / "lake/events")


def kill_at_commit(*arguments, **options):
    raise KeyboardInterrupt


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_changes_never_lose_or_double_a_row(project, seed):
    rng = random.Random(seed)
    files = EventFiles(project, rng)
    simulation = Simulation(files, rng)
    changes = ["delete", "delete", "compress", "compact", "split", "deliver_again", "correct", "correct_and_rename"]
    changes += ["delete_stored_rows", "optimize_table", "restore_table", "delete_private_directory"]
    rng.shuffle(changes)
    for _ in range(5):
        simulation.deliver()
    files.ingest()
    for start in range(0, len(changes), 2):
        simulation.ingested_names = set(simulation.rows_by_name)
        for change in (*changes[start : start + 2], "deliver"):
            getattr(simulation, change)()
        if rng.random() < 0.3:
            with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
                patch.setattr(DeltaTable, "create_write_transaction", kill_at_commit)
                files.ingest()
        files.ingest()
        files.assert_stored(simulation.expected)
    assert not files.ingest()["built"]


def test_vanished_files_rebuild_nothing_until_dropped(files):
    rows = {
        name: files.create_rows(day) for name, day in (("1.csv", DAYS[0]), ("2a.csv", DAYS[1]), ("2b.csv", DAYS[1]))
    }
    for name in rows:
        files.write(name, rows[name])
    api = files.project.open()
    api.graph(DAYS[2])
    versions = files.project.get_table_versions()

    files.delete("1.csv", "2a.csv")
    assert not api.graph(DAYS[2])["built"]
    assert files.project.get_table_versions() == versions
    assert api.graph(DAYS[2] + 1)["rows"]["nodes"] == 60
    with pytest.raises(InputError, match="cannot be moved from the time zone UTC to Asia/Tokyo"):
        files.project.open("timezone=Asia/Tokyo").status()

    files.project.run_command("ingest", f"--from={DAYS[0]}", f"--date={DAYS[1]}", "--drop-stored=events")
    files.assert_stored(rows["2b.csv"])
    assert api.status()["tables"]["neighbors"]["stale"] == DAYS[2:]


def test_file_that_is_overwritten_each_morning_keeps_every_row(files):
    expected = []
    for day in DAYS[:3]:
        late_row = files.create_rows(day - 1, 1) if day > DAYS[0] else []
        rows = files.create_rows(day, hours=(4, 24)) + files.create_rows(day + 1, 4, hours=(0, 4)) + late_row
        files.write("current.csv", rows)
        files.ingest([DAYS[0], day])
        expected += rows
    files.assert_stored(expected)


def test_tiny_files_are_duplicates_only_with_equal_bytes(files):
    for name, header in (("a", "time,user,item"), ("a-again", "time,user,item"), ("b", "Time,User,Item")):
        files.project.write_file(f"logs/{name}.csv", f"{header}\n2021-06-01,u,i\n")
    assert files.ingest()["rows"] == {"events": 2}
    files.delete("a.csv", "a-again.csv")
    assert files.ingest()["rows"] == {"events": 2}


def test_numbered_rotation_within_a_day_keeps_every_row(files):
    rows = [files.create_rows(DAYS[0], row_count) for row_count in (20, 21, 22)]
    for index in (1, 2):
        files.write("log.1.csv", rows[index - 1])
        files.write("log.csv", rows[index])
        files.ingest()
    files.assert_stored(rows[0] + rows[1] + rows[2])


def test_sliding_export_keeps_the_rows_that_leave_it(files):
    rows = sorted(row for day in DAYS for row in files.create_rows(day))
    for start in (0, 25):
        files.write("export.csv", rows[start : start + 55])
        files.ingest()
    files.assert_stored(rows)

    del rows[45]
    files.write("export.csv", rows[25:])
    files.ingest()
    files.assert_stored(rows)


def test_corrected_times_move_the_rows(files):
    rows = files.create_rows(DAYS[1])
    files.write("log.csv", [*rows[1:], (rows[0][0].replace(day=1), *rows[0][1:])])
    files.ingest()
    for hours in (0, 8):
        shifted_rows = [(time + timedelta(hours=hours), user, item) for time, user, item in rows]
        files.write("log.csv", shifted_rows)
        files.ingest()
        files.assert_stored(shifted_rows)


def test_retained_rows_follow_a_change_of_features(project):
    header = "time,user,item,label,device,price,rank\n"
    first_file = project.write_file("logs/1.csv", f"{header}2021-06-01,u,a,1,phone,5,1\n")
    project.write_file("logs/2.csv", f"{header}2021-06-02,u,b,1,phone,6,2\n")
    source = {"path": "logs", "features": {"price": "number", "device": "category"}}
    project.open(sources={"impressions": source}).ingest(DAYS[1], first=DAYS[0])
    first_file.unlink()

    source["features"] = {"rank": "number", "price": "number", "user": "category", "device": "category"}
    project.open(sources={"impressions": source}).ingest(DAYS[1], first=DAYS[0])
    retained, current = sorted(project.read_table("impressions"), key=lambda row: row["date"])
    assert (str(retained["numbers"]), current["numbers"]) == ("[nan, 5.0]", [2, 6])
    assert retained["categories"] == [0, current["categories"][1]]


def test_deleted_and_vacuumed_day_without_files_stops_the_job(files):
    for day in DAYS[:2]:
        files.write(f"{day}.csv", files.create_rows(day))
    files.ingest()
    files.delete(f"{DAYS[0]}.csv")
    table = DeltaTable(files.project.directory / "lake/events")
    table.delete(f"date = {DAYS[0]}")
    files.project.open("clean.grace_hours=0").clean()
    assert files.project.open().status()["tables"]["events"]["stale"] == DAYS[:1]  # `clean` has kept the rows.

    DeltaTable(table.table_uri).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(InputError, match=f"another tool deleted {DAYS[0]}.*--drop-stored events"):
        files.ingest()
    assert files.ingest(drop_stored=["events"])["rows"] == {"events": 20}
