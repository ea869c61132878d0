"""Decide what each partition of a source table should hold, from the source's index and the table's manifests.

The lake is the record. A day retains the rows of a file that has vanished or has been rotated, and loses only those of
a file that has been corrected. This module does not use Spark.
"""

import json
import logging
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from pydantic import TypeAdapter

from hopline.config.sources import FeatureSource
from hopline.errors import InputError
from hopline.etl.delta.manifests import read_manifests, write_manifest
from hopline.etl.ingestion.day_content import (
    VECTOR_SLOT_COUNT,
    DayContent,
    Manifest,
    Part,
    compute_content_fingerprint,
    merge_parts,
)
from hopline.etl.ingestion.duplicate_files import split_duplicates
from hopline.etl.ingestion.file_versions import FileVersion, summarize_files
from hopline.etl.ingestion.source_index import SETTINGS_UNUSED_BY_INDEX, FileDayStatistics, SourceIndex
from hopline.etl.sources.listing import is_file
from hopline.fingerprint import UNKNOWN, compute_fingerprint
from hopline.schema.splits import Partition, Split
from hopline.schema.tables import ATTRIBUTE_TABLES, PRIVATE_DIRECTORY
from hopline.storage.filesystem import is_remote, resolve_filesystem
from hopline.storage.snapshot import Snapshot

log = logging.getLogger(__name__)

MANIFEST_ADAPTER = TypeAdapter(Manifest)


class RetentionPlanner:
    """Compares one source's current files with the rows that `snapshot` holds."""

    def __init__(self, index: SourceIndex, snapshot: Snapshot) -> None:
        self._index, self._snapshot = index, snapshot
        self._lake_root = posixpath.dirname(snapshot.uri)
        self._setting = f"sources.{index.source_table.name}"
        self.empty_manifest = create_manifest(index, "", [])
        versions = summarize_files(index.all_statistics, index.listing.file_sizes)
        self._versions_by_name = {self._get_name(file): version for file, version in versions.items()}
        self.current_parts = self._list_parts(index.valid_statistics, versions)
        self.manifests = {day: MANIFEST_ADAPTER.validate_json(text) for day, text in read_manifests(snapshot).items()}
        if days := (snapshot.files_by_day.keys() | snapshot.intact_versions.keys()) - self.manifests.keys():
            self.manifests |= self._infer_manifests(days)

    def plan_days(self, dropped_days: Collection[Partition] = ()) -> dict[Partition, DayContent]:
        """Return the content of each partition that has rows. `dropped_days` retain none of their stored rows."""
        # Undated rows are a data set and not a log, so they mirror the source. So do the days that hold their versions.
        retaining_days = {
            day
            for day, manifest in self.manifests.items()
            if not any(part.extent and part.extent.last_day == Split.UNDATED for part in manifest.parts)
        } - {Split.UNDATED, *dropped_days}
        contents = {
            day: self.plan_day(day, self.current_parts.get(day, {}), day in retaining_days)
            for day in sorted({*self.current_parts, *retaining_days})
        }
        return {day: content for day, content in contents.items() if content.fingerprint}

    def plan_day(self, day: Partition, parts: Mapping[str, Part], may_retain: bool) -> DayContent:
        """Return the content of `day`, given its current `parts` by URI."""
        return self._plan_day(day, parts, self.manifests.get(day, self.empty_manifest), may_retain)

    def plan_unchanged_day(self, day: Partition) -> DayContent:
        """Return the content of a stored `day` that keeps all its rows, whatever the source has now."""
        stored = self.manifests[day]
        return self._plan_day(day, {}, replace(stored, parts=[merge_parts(day, stored.parts)], has_keys=False), True)

    def _plan_day(self, day: Partition, parts: Mapping[str, Part], stored: Manifest, may_retain: bool) -> DayContent:
        distinct_parts, duplicates = split_duplicates(parts)
        contents = {part.content for part in distinct_parts.values()}
        missing = [part for part in stored.parts if part.key is not None and part.content not in contents]
        retained = [self._release_reused_name(part) for part in missing if not self._is_corrected(part, day, stored)]
        is_regrouped = compute_content_fingerprint(distinct_parts.values()) == stored.fingerprint
        if is_regrouped or not may_retain:
            retained = []
        all_parts = [*distinct_parts.values(), *retained]
        content = DayContent(
            fingerprint=compute_content_fingerprint(all_parts),
            row_count=sum(part.row_count for part in all_parts),
            manifest_id=None,
            current_parts=distinct_parts,
            duplicate_parts=duplicates,
            retained_parts=retained,
            stored=stored,
        )
        has_same_rows = len(retained) == len(missing) and contents <= {part.content for part in stored.parts}
        if has_same_rows and all_parts:
            content = replace(content, fingerprint=stored.fingerprint)
        if retained:
            content = self._attach_stored_files(day, content, stored)
        is_intact = self._snapshot.fingerprints.get(str(day)) == content.fingerprint
        is_described = not parts or (stored.has_keys and stored.settings == self.empty_manifest.settings)
        if has_same_rows and is_intact and is_described:
            row_count = self._snapshot.count_rows([day])
            return replace(content, row_count=row_count, manifest_id=self._snapshot.manifest_ids.get(day))
        return replace(content, manifest_id=self.create_manifest_id(day, content.fingerprint))

    def create_manifest_id(self, day: Partition, fingerprint: str) -> str:
        return create_manifest_id(self._snapshot, day, fingerprint)

    def update_manifests(self, contents: Mapping[Partition, DayContent]) -> None:
        """Record where renamed or trimmed files hold unchanged days, to recognize a later correction."""
        for day, content in contents.items():
            stored = content.stored
            if not (content.manifest_id and content.manifest_id == self._snapshot.manifest_ids.get(day)):
                continue
            keys = {part.content: part.key for part in stored.parts if part.key is not None}
            parts = [replace(part, key=keys.get(part.content)) for part in content.current_parts.values()]
            parts += [*content.duplicate_parts, *content.retained_parts]
            if content.current_parts and _list_locations(parts) != _list_locations(stored.parts):
                save_manifest(self._snapshot, content.manifest_id, replace(stored, parts=parts))

    def _is_corrected(self, part: Part, day: Partition, stored: Manifest) -> bool:
        version = self._versions_by_name.get(part.file or "")
        if not version:
            return day in self.current_parts and self._is_excluded(part)
        unchanged = (part.file, part.row_count, part.digest)
        if any(
            (other.file, other.row_count, other.digest) == unchanged
            for other in self.current_parts.get(day, {}).values()
        ):
            return False  # It stands for a vanished file that had equal rows.
        has_new_settings = stored.settings != self.empty_manifest.settings
        if self._index.source_table.table in ATTRIBUTE_TABLES and not has_new_settings:
            return False  # A catalog may keep only each node's latest row, and earlier days need the earlier rows.
        return version.corrects(part, day, has_new_settings) and not self._is_shifted(part, day, stored)

    def _is_shifted(self, part: Part, day: Partition, stored: Manifest) -> bool:
        """Detect numbered rotation: the part's name now has the rows of another name, which is in use again."""
        contents = {
            current.content for current in self.current_parts.get(day, {}).values() if current.file == part.file
        }
        return any(
            other.content in contents and other.key is not None and other.file in self._versions_by_name
            for other in stored.parts
        )

    def _is_excluded(self, part: Part) -> bool:
        """Return whether the part's file still has content, although the source's `path` no longer matches it."""
        if not part.file:
            return False
        uri = part.file if is_remote(part.file) else posixpath.normpath(posixpath.join(self._lake_root, part.file))
        if uri in self._index.listing.file_sizes or not is_file(uri):
            return False
        filesystem, path = resolve_filesystem(uri)
        return filesystem.size(path) > 0

    def _release_reused_name(self, part: Part) -> Part:
        return replace(part, file=None) if part.file in self._versions_by_name else part

    def _attach_stored_files(self, day: Partition, content: DayContent, stored: Manifest) -> DayContent:
        """Find the files of the retained rows. The fingerprint changes if those rows will not be as they were."""
        name = self._index.source_table.name
        advice = f"restore the files, or drop the rows with 'hopline ingest --from DAY --date DAY --drop-stored {name}'"
        if stored.timezone != self._index.timezone:
            raise InputError(
                f"{self._setting}: the lake has rows of {day} whose files are gone, so they cannot be moved from the "
                f"time zone {stored.timezone} to {self._index.timezone}; change 'timezone' back, {advice}"
            )
        files, changes = self._snapshot.find_intact_files(day), []
        if stored.feature_slots != self.empty_manifest.feature_slots:
            changes.append(repr(self.empty_manifest.feature_slots))
        if day in self._snapshot.intact_versions:
            if not files:
                raise InputError(
                    f"{self._setting}: another tool deleted {day} from {self._snapshot.uri} and vacuumed the table, "
                    f"and the day's source files are gone; {advice}"
                )
            if files == self._snapshot.list_files([day]):
                log.warning(
                    "%s: the rows of %s stay as another tool left them, with no earlier copy", self._setting, day
                )
                changes += [file.uri for file in files]
        fingerprint = compute_fingerprint(content.fingerprint, changes) if changes else content.fingerprint
        return replace(content, fingerprint=fingerprint, stored_files=files)

    def _list_parts(
        self, statistics: Iterable[FileDayStatistics], versions: Mapping[str, FileVersion]
    ) -> dict[Partition, dict[str, Part]]:
        """Return the parts of the valid `statistics`, by day and URI."""
        parts: dict[Partition, dict[str, Part]] = defaultdict(dict)
        for entry in statistics:
            assert entry.day is not None  # a row whose time cannot be parsed is rejected
            name, extent = self._get_name(entry.file), versions[entry.file].extent
            parts[entry.day][entry.file] = Part(
                name, entry.key, entry.row_count, entry.digest, entry.roles, entry.first_time, entry.last_time, extent
            )
        return dict(parts)

    def _infer_manifests(self, days: Iterable[Partition]) -> dict[Partition, Manifest]:
        """Describe stored days that have no manifest. Lake format 1 listed their files only in its source index."""
        filesystem, path = resolve_filesystem(
            f"{self._lake_root}/{PRIVATE_DIRECTORY}/{self._index.source_table.table}.json"
        )
        records = json.loads(filesystem.cat_file(path))["tallies"] if filesystem.exists(path) else []
        statistics = list(map(FileDayStatistics.from_record, records))
        indexed_parts = self._list_parts(
            [entry for entry in statistics if not entry.reason], summarize_files(statistics, {})
        )
        manifests = {}
        for day in days:
            fingerprint = self._snapshot.fingerprints[str(day)]
            parts = list(indexed_parts.get(day, {}).values())
            if fingerprint == UNKNOWN and parts:
                fingerprint = compute_content_fingerprint(parts)
            elif fingerprint != compute_content_fingerprint(parts):
                row_count = sum(file.row_count for file in self._snapshot.find_intact_files(day))
                fingerprint = compute_fingerprint(row_count) if fingerprint == UNKNOWN else fingerprint
                parts = [Part(None, 0, row_count, int(compute_fingerprint(fingerprint), 16))] if row_count else []
            manifests[day] = replace(self.empty_manifest, fingerprint=fingerprint, parts=parts, has_keys=False)
        return manifests

    def _get_name(self, file: str) -> str:
        return file if is_remote(file) or is_remote(self._lake_root) else posixpath.relpath(file, self._lake_root)


def create_manifest(index: SourceIndex, fingerprint: str, parts: list[Part]) -> Manifest:
    """Return the manifest of rows that are parsed with the current settings."""
    source = index.source_table.source
    settings = source.model_dump_json(exclude=SETTINGS_UNUSED_BY_INDEX, exclude_defaults=True)
    feature_slots = []
    if isinstance(source, FeatureSource):
        feature_slots = [*source.get_category_slots().items(), *((name, 0) for name in source.list_numeric_features())]
        feature_slots += [(name, VECTOR_SLOT_COUNT) for name in source.list_vector_features()]
    return Manifest(fingerprint, parts, compute_fingerprint(settings, index.timezone), index.timezone, feature_slots)


def create_manifest_id(snapshot: Snapshot, day: Partition, fingerprint: str) -> str:
    """Return an id that no committed manifest has."""
    return f"{day}-{compute_fingerprint(snapshot.version, fingerprint)}.json"


def save_manifest(snapshot: Snapshot, manifest_id: str, manifest: Manifest) -> None:
    write_manifest(snapshot, manifest_id, MANIFEST_ADAPTER.dump_json(manifest))


def _list_locations(parts: Iterable[Part]) -> set[tuple[str | None, int | None]]:
    """Return the name and the first day of each part's file."""
    return {(part.file, part.extent.first_day if part.extent else None) for part in parts}
