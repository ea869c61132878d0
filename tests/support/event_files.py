"""A directory of event files whose rows are identified by their items."""

import gzip
from collections import Counter
from datetime import datetime, timedelta
from itertools import count

from hopline.schema.dates import to_date

DAYS = [20210601, 20210602, 20210603, 20210604]


class EventFiles:
    """Writes rows, which are (time, user, item) tuples, under `logs/` of a project."""

    def __init__(self, project, rng, **settings):
        self.project, self.directory = project, project.directory / "logs"
        self._rng, self._item_numbers = rng, count()
        project.configure(sources={"events": {"path": "logs"}}, **settings)

    def create_item(self):
        return f"i{next(self._item_numbers)}"

    def create_rows(self, day, row_count=20, hours=(0, 24)):
        start = datetime.combine(to_date(day), datetime.min.time())
        seconds = (self._rng.randrange(3600 * hours[0], 3600 * hours[1]) for _ in range(row_count))
        return [
            (start + timedelta(seconds=second), f"u{self._rng.randrange(9)}", self.create_item()) for second in seconds
        ]

    def write(self, name, rows):
        content = "".join(f"{time},{user},{item}\n" for time, user, item in [("time", "user", "item"), *rows]).encode()
        return self.project.write_file(f"logs/{name}", gzip.compress(content) if name.endswith(".gz") else content)

    def delete(self, *names):
        for name in names:
            (self.directory / name).unlink()

    def ingest(self, days=DAYS, **options):
        return self.project.open().ingest(days[-1], first=days[0], **options)

    def assert_stored(self, rows):
        stored = self.project.read_table("events")
        assert Counter((row["time"].replace(tzinfo=None), row["user"], row["item"]) for row in stored) == Counter(rows)
