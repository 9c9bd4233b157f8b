"""From the ways to name a layout to its text."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ._library import MOST_LAYOUT_BYTES, Error

Source = str | bytes | os.PathLike[str] | Mapping[str, Any]

TIMEOUT_SECONDS = 60


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def promised_id(source: object) -> str | None:
    """The id that a daemon's URL for a plan has in it."""
    found = is_url(source) and re.search(r"/v1/plans/([0-9a-f]{32})$", str(source))
    return found[1] if found else None


def _read(file: BinaryIO) -> bytes:
    """One byte past the limit is enough for the library to refuse it."""
    return file.read(MOST_LAYOUT_BYTES + 1)


def _fetch(url: str) -> bytes:
    # Slow to import, and seldom needed.
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return _read(response)
    except HTTPError as refusal:
        if refusal.headers.get_content_type() != "application/problem+json":
            raise Error(f"cannot fetch {url}: {refusal}", "io_error") from None
        problem = json.load(refusal)
        raise Error(f"{url}: {problem.get('detail')}", problem.get("code", "io_error")) from None
    except (OSError, HTTPException) as failure:
        raise Error(f"cannot fetch {url}: {failure}", "io_error") from failure


def _plain(value: Any) -> Any:
    """What JSON has in place of an array, a NumPy number or a mapping."""
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"a layout cannot hold {value!r}")
    return value.tolist()


def layout_text(source: Source) -> bytes:
    if isinstance(source, Mapping):
        return json.dumps(source, default=_plain, ensure_ascii=False).encode()
    if isinstance(source, bytes):
        return source
    if isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("{"):
        return source.encode()
    if is_url(source):
        return _fetch(str(source))
    with Path(source).expanduser().open("rb") as file:
        return _read(file)
