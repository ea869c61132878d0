"""Access to the file system of a source or the lake, which is either local or an object store."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO
from uuid import uuid4

import fsspec

from hopline.errors import InputError
from hopline.storage.temporary_files import reserve_temporary_file

S3_SCHEMES = ("s3://", "s3a://")
S3_ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL"  # set for an S3-compatible store other than Amazon S3
S3_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    S3_ENDPOINT_VARIABLE,
)


def get_scheme(uri: str) -> str | None:
    """Return the scheme of `uri`, or None for a local path. Hadoop also writes a URI with one slash, as `dbfs:/a`."""
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", uri)
    return match[1] if match and match[1] != "file" else None


def is_remote(uri: str) -> bool:
    return "://" in uri


def is_s3(uri: str) -> bool:
    return uri.startswith(S3_SCHEMES)


def resolve_filesystem(uri: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the fsspec file system of `uri`, and the path on it."""
    if not is_remote(uri):
        return fsspec.url_to_fs(uri, auto_mkdir=True)
    if os.environ.get(S3_ENDPOINT_VARIABLE, "").startswith("http://"):
        os.environ.setdefault("AWS_ALLOW_HTTP", "true")  # Otherwise deltalake rejects the user's HTTP endpoint.
    # Spark tasks and deltalake write without going through fsspec, so cached listings would be stale.
    return fsspec.url_to_fs(uri, use_listings_cache=False)


def validate_store_access(uri: str, setting: str) -> None:
    """Raise an `InputError` that names `setting` if the object store of `uri` is inaccessible. `uri` need not exist."""
    if not is_remote(uri):
        return
    try:
        filesystem, path = resolve_filesystem(uri)
        filesystem.info(path)
    except FileNotFoundError:
        pass
    except ImportError as error:
        remedy = "install hopline's [s3] extra" if is_s3(uri) else error
        raise InputError(f"{setting}: {uri} needs a library that is not installed; {remedy}") from None
    except Exception as error:  # Each store's library raises different types for a wrong endpoint or credentials.
        message = f"{setting}: cannot open {uri}: {error}"
        if is_s3(uri):
            message += f"; check {S3_ENDPOINT_VARIABLE}, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        raise InputError(message) from None


@contextmanager
def open_atomic_writer(uri: str) -> Iterator[BinaryIO]:
    """Open a temporary file for writing, and move it to `uri` once it is complete."""
    filesystem, path = resolve_filesystem(uri)
    with nullcontext(f"{path}.{uuid4().hex}") if is_remote(uri) else reserve_temporary_file(f"{path}.") as temporary:
        with filesystem.open(temporary, "wb") as file:
            yield file
        filesystem.mv(temporary, path)
