"""Programs as plain data: kernel calls in order, an arena for their temporaries, and a tape that computes sizes.

A `Recorder` builds a `Program`, which threads may share. A `Frame` holds the sizes and addresses of one execution.
"""

from dnnl_runtime.sequencer.arena import Scratch
from dnnl_runtime.sequencer.frame import Frame
from dnnl_runtime.sequencer.program import Program
from dnnl_runtime.sequencer.recorder import CompositeKernel, Recorder
from dnnl_runtime.sequencer.slots import Slot
from dnnl_runtime.sequencer.tables import FrameState, Lifetime, Segment, TableCall, TableKernel
from dnnl_runtime.sequencer.tape import Opcode

__all__ = [
    "CompositeKernel",
    "Frame",
    "FrameState",
    "Lifetime",
    "Opcode",
    "Program",
    "Recorder",
    "Scratch",
    "Segment",
    "Slot",
    "TableCall",
    "TableKernel",
]
