"""benchdnn's command lines, batch files and result lines. `docs/benchdnn.md` describes them."""

from dnnl_runtime.benchdnn.commands import BenchdnnJob, Group, read_commands
from dnnl_runtime.benchdnn.report import Tally
from dnnl_runtime.benchdnn.running import JobOutcome, run

__all__ = ["BenchdnnJob", "Group", "JobOutcome", "Tally", "read_commands", "run"]
