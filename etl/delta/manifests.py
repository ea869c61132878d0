"""Store the manifests of a table: one JSON file per partition, which lists the source files that its rows came from.

A manifest is written before the commit that refers to it, so the rows and their manifest change together.
"""

from hopline.schema.splits import Partition
from hopline.storage.filesystem import open_atomic_writer, resolve_filesystem
from hopline.storage.snapshot import Snapshot

MANIFEST_DIRECTORY = "_manifests"  # Delta's VACUUM skips a directory whose name starts with an underscore.


def write_manifest(snapshot: Snapshot, manifest_id: str, content: bytes) -> None:
    with open_atomic_writer(f"{snapshot.uri}/{MANIFEST_DIRECTORY}/{manifest_id}") as file:
        file.write(content)


def read_manifests(snapshot: Snapshot) -> dict[Partition, bytes]:
    """Return the content of each manifest that `snapshot` refers to and that exists."""
    filesystem, directory = resolve_filesystem(f"{snapshot.uri}/{MANIFEST_DIRECTORY}")
    existing_paths = set(filesystem.find(directory))
    days_by_path = {f"{directory}/{manifest_id}": day for day, manifest_id in snapshot.manifest_ids.items()}
    paths = sorted(existing_paths.intersection(days_by_path))
    contents = filesystem.cat_ranges(paths, None, None, on_error="raise")  # An object store reads them concurrently.
    return {days_by_path[path]: content for path, content in zip(paths, contents, strict=True)}


def delete_unused_manifests(snapshot: Snapshot) -> None:
    filesystem, directory = resolve_filesystem(f"{snapshot.uri}/{MANIFEST_DIRECTORY}")
    used_paths = {f"{directory}/{manifest_id}" for manifest_id in snapshot.manifest_ids.values()}
    for path in set(filesystem.find(directory)) - used_paths:
        filesystem.rm_file(path)
