"""Install commands for error messages, which fetch a missing part from the same source as the core."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from importlib.metadata import Distribution


def installing_plugin(name: str) -> str:
    """Return how to install the plugin in the folder `plugins/<name>`. Double quotes work in every shell."""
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
    """Return how to install an extra's libraries. The core is on no index, so pip must never be given its name."""
    requirements = (each.partition(";") for core in _installed() for each in core.requires or ())
    wanted = dict.fromkeys(f'"{name.strip()}"' for name, _, marker in requirements if f'extra == "{extra}"' in marker)
    return f"`pip install {' '.join(wanted)}`" if wanted else f'`pip install ".[{extra}]"` in the source tree'


def _installed() -> list[Distribution]:
    """Return the core's distributions. There may be two, since a source tree holds an .egg-info."""
    from importlib import metadata  # Imported late, since loading a saved model does not need it.

    return list(metadata.distributions(name="dnnl-runtime"))


def _origin() -> Any:
    """Return the installer's record of where the core came from, as defined by PEP 610."""
    notes = (text for each in _installed() if (text := each.read_text("direct_url.json")))
    try:
        return json.loads(next(notes, "{}"))
    except ValueError:
        return {}
