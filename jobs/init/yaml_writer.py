"""Write settings as YAML with end-of-line comments and commented-out keys. PyYAML quotes the values."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import yaml

from hopline.formatting import escape_unprintable

KeyPath = tuple[str, ...]  # from the top level down
COMMENT_COLUMN = 44


def dump_commented_yaml(
    values: Mapping[str, Any], comments: Mapping[KeyPath, str], disabled: Collection[KeyPath]
) -> str:
    """Return the YAML text. The keys in `disabled`, and everything under them, are commented out."""

    def iter_lines(mapping: Mapping[str, Any], parent_path: KeyPath) -> Iterator[str]:
        for key, value in mapping.items():
            path = (*parent_path, key)
            is_block = isinstance(value, dict) and bool(value)
            line = f"{'  ' * len(parent_path)}{_dump_inline(key)}:" + ("" if is_block else f" {_dump_inline(value)}")
            if any(path[: len(disabled_path)] == disabled_path for disabled_path in disabled):
                line = f"# {line}"
            yield f"{line:<{COMMENT_COLUMN - 2}}  # {escape_unprintable(comments[path])}" if path in comments else line
            if is_block:
                yield from iter_lines(value, path)

    return "".join(f"{line}\n" for line in iter_lines(values, ()))


def _dump_inline(value: Any) -> str:
    """Return the value on one line, quoted wherever YAML would otherwise read it as something else."""
    items = value if isinstance(value, list) else [value]
    style = None if all(str(item).isprintable() for item in items) else '"'
    text = yaml.safe_dump([value], default_style=style, default_flow_style=True, allow_unicode=True, width=math.inf)
    return text.removeprefix("[").removesuffix("]\n")
