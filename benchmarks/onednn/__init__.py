"""oneDNN itself, through its C API, as a peer and an oracle. `libdnnl.so.3` must be on the library path."""

from benchmarks.onednn.library import VERSION, Refused
from benchmarks.onednn.peer import Peer

__all__ = ["VERSION", "Peer", "Refused"]
