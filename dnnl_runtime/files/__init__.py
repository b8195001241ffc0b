"""File helpers: replacing a file atomically, and keeping arrays in mapped files instead of in memory."""

from dnnl_runtime.files.mapping import FileMap, contents, parked, release
from dnnl_runtime.files.writing import check_writable, replacing

__all__ = ["FileMap", "check_writable", "contents", "parked", "release", "replacing"]
