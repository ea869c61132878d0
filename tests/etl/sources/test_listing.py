import os

import pytest

from hopline.errors import InputError
from hopline.etl.sources.listing import list_path


@pytest.fixture
def logs(tmp_path):
    for name in ("2021/06/a.csv", "2021/07/b.csv", "_temporary/c.csv", "other/06/d.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("time,item\n")
    return tmp_path


def deny_listing(monkeypatch, *directories):
    """Permissions would not stop a test that runs as root."""
    scandir = os.scandir

    def scan_or_fail(path):
        if path in map(str, directories):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_or_fail)


@pytest.mark.parametrize("pattern", ["", "/2*/*/*.csv", "/**/*.csv", "/2021/0*"])
def test_unreadable_directory_raises_with_its_path(logs, monkeypatch, pattern):
    deny_listing(monkeypatch, logs / "2021/06")
    with pytest.raises(InputError, match=f"cannot list {logs}/2021/06: .*Permission denied"):
        list_path(f"{logs}{pattern}", "path", None)


@pytest.mark.parametrize("pattern", ["/2*/*/*.csv", "/2*"])
def test_unreadable_directory_outside_the_source_is_ignored(logs, monkeypatch, pattern):
    deny_listing(monkeypatch, logs / "other", logs / "_temporary")
    assert list(list_path(f"{logs}{pattern}", "path", None).file_sizes) == [
        f"{logs}/2021/06/a.csv",
        f"{logs}/2021/07/b.csv",
    ]


def test_links_are_followed_and_must_resolve(logs):
    (logs / "2021/08").symlink_to(logs / "other/06")
    assert f"{logs}/2021/08/d.csv" in list_path(f"{logs}/2021", "path", None).file_sizes
    (logs / "2021/09").symlink_to(logs / "unmounted")
    with pytest.raises(InputError, match="2021/09"):
        list_path(f"{logs}/2021", "path", None)
