import sys
import textwrap
from importlib import metadata

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.dispatch import discovery, overrides, selection


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """Call it to have only these plugins: real ones by name, and made-up ones as name=source."""
    real = {entry.name: entry for entry in metadata.entry_points(group="dnnl_runtime")}
    monkeypatch.syspath_prepend(tmp_path)
    for variable in ("DNNL_IMPL_ORDER", "DNNL_IMPL_SKIP"):
        monkeypatch.delenv(variable, raising=False)
    dnnl.primitive_cache.clear()

    def install(*names, **sources):
        entries = [real[name] for name in names]
        for name, source in sources.items():
            (tmp_path / f"made_up_{name}.py").write_text(textwrap.dedent(source))
            entries.append(metadata.EntryPoint(name, f"made_up_{name}", "dnnl_runtime"))
        monkeypatch.setattr(metadata, "entry_points", lambda group: entries)
        registry = discovery.Registry()
        for module in (discovery, overrides, selection, dnnl.plugin):
            monkeypatch.setattr(module, "registry", registry)
        return registry

    yield install
    for name in [name for name in sys.modules if name.startswith("made_up_")]:
        del sys.modules[name]
