"""`dnnl bench` and `dnnl tune`. `docs/benchmarking.md` and `docs/tuning.md` describe them."""

from dnnl_runtime.cli.speed.commands import bench, tune

__all__ = ["bench", "tune"]
