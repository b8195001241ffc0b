"""Files: replacing one safely, and keeping arrays in one instead of in memory."""

from dnnl_runtime.files.mapping import FileMap, contents, parked, release
from dnnl_runtime.files.writing import check_writable, replacing

__all__ = ["FileMap", "check_writable", "contents", "parked", "release", "replacing"]
