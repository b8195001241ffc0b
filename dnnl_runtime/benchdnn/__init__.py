"""benchdnn's command lines, batch files and result lines. `docs/benchdnn.md` describes them."""

from dnnl_runtime.benchdnn.commands import Group, Job, read_commands
from dnnl_runtime.benchdnn.report import Report
from dnnl_runtime.benchdnn.running import Outcome, run

__all__ = ["Group", "Job", "Outcome", "Report", "read_commands", "run"]
