from uuid import uuid4

import pytest

from hopline.errors import InputError
from hopline.storage.filesystem import open_atomic_writer
from hopline.storage.locks import acquire_lock
from hopline.storage.temporary_files import JOB_DIRECTORY_PREFIX, get_job_directory

TICKETS_CSV = "time,order,buyer,passenger\n2021-06-01 10:00:00,o1,a,b\n"
SETTINGS = {"sources": {"tickets": {"path": "tickets.csv"}}}


@pytest.fixture
def api(project):
    project.write_file("tickets.csv", TICKETS_CSV)
    return project.open(**SETTINGS)


def test_clean_deletes_the_files_of_dead_jobs_only(project, api):
    data_file = f"date=20210601/part-00000-00000-{uuid4()}.parquet"
    dead_directory = get_job_directory().with_name(JOB_DIRECTORY_PREFIX + uuid4().hex)
    names = [f"lake/_hopline/tickets.json.{uuid4().hex}", f".mlflow.db.{uuid4().hex}-journal", dead_directory / "spill"]
    dead_files = [project.write_file(name, "x") for name in names]
    old_file = project.write_file(f"lake/neighbors/{data_file}", "x")
    other_files = [project.write_file(name, "x") for name in (f"lake/backup/{data_file}", "lake/nodes/notes.txt")]
    lock_file = project.directory / "lake/_hopline/training/live.lock"

    with acquire_lock(str(lock_file), "a training"), open_atomic_writer(str(lock_file.with_suffix(".pt"))):
        other_files += [*lock_file.parent.iterdir(), get_job_directory()]
        api.clean(dry_run=True)
        assert all(file.exists() for file in dead_files)
        api.clean()
        assert not any(file.exists() for file in dead_files)
        assert old_file.exists()
        project.open("clean.grace_hours=0").clean()
        assert not old_file.exists()
        assert all(file.exists() for file in other_files)


@pytest.mark.parametrize("command", ["train", "promote"])
def test_model_command_with_only_tickets_is_refused(api, command):
    with pytest.raises(InputError, match="need 'events' or 'impressions'"):
        getattr(api, command)(20210601)
