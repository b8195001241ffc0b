"""Files: replacing one safely, telling when one has changed, and keeping arrays in one instead of in memory."""

from dnnl_runtime.files.changes import changed_at_ns
from dnnl_runtime.files.mapping import FileMap, parked, release
from dnnl_runtime.files.writing import check_writable, replacing

__all__ = ["FileMap", "changed_at_ns", "check_writable", "parked", "release", "replacing"]
