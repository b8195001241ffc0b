"""Commands that install a missing part from wherever the core was installed."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_CORE = "dnnl-runtime"


def installing_plugin(name: str) -> str:
    """`name` is the plugin's folder in the source tree. Double quotes suit the shells of every system."""
    folder = f"plugins/{name}"
    match _origin():
        case {"url": str(url), "vcs_info": {"vcs": str(vcs), "commit_id": str(commit)}}:
            return f'`pip install "{vcs}+{url}@{commit}#subdirectory={folder}"`'
        case {"url": str(url), "archive_info": _} if url.endswith(".whl"):
            return f"`pip install` its wheel, from where {url} came"
        case {"url": str(url), "archive_info": _}:
            return f'`pip install "{url}#subdirectory={folder}"`'
        case {"url": str(url), "dir_info": _}:
            from urllib.request import url2pathname  # It is slow to import.

            if (path := Path(url2pathname(urlsplit(url).path), folder)).is_dir():
                return f'`pip install "{path}"`'
    return f"`pip install ./{folder}` in the source tree, or its wheel"


def installing_extra(extra: str) -> str:
    """Once the core is installed, pip reads its extras from that copy, and looks for it on no index."""
    if _origin() is None:
        return f'`pip install ".[{extra}]"` in the source tree'
    return f'`pip install "{_CORE}[{extra}]"`'


def _origin() -> Any:
    """What the installer noted of its source, in the form of PEP 610. None if the core is not installed."""
    from importlib import metadata  # A saved model loads without it.

    found = list(metadata.distributions(name=_CORE))  # A source tree may hold an .egg-info, which notes nothing.
    notes = (text for each in found if (text := each.read_text("direct_url.json")))
    try:
        return json.loads(next(notes, "{}")) if found else None
    except ValueError:
        return {}
