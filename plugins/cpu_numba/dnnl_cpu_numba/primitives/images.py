"""Views of a problem's tensors and windows with exactly three spatial axes, so that kernels need only that case."""

from __future__ import annotations

from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import RUNTIME_DIM
from dnnl_runtime.plugin import Convolution, Deconvolution, WindowAxis, Windowed, formula, require


def in_3d(tensor: TensorRef) -> TensorRef:
    """[mb, c, spatial...] as [mb, c, d, h, w]."""
    desc, name = tensor.desc, tensor.argument
    require(not (desc.is_runtime and desc.inner_blocks), f"{name} has both blocks and runtime dims")
    require(desc.dims[1] != RUNTIME_DIM, f"the channels of {name} are not known")
    return tensor.insert_axes(2, 5 - desc.ndims)


def channels_last(tensor: TensorRef) -> TensorRef:
    return tensor.permute_axes((0, 4, 1, 2, 3))


def axes_in_3d(problem: Windowed) -> tuple[WindowAxis, ...]:
    """Return three window axes. Their open extents are expressions of the arguments' sizes."""
    inputs, outputs = (TensorRef(name, problem.tensors[name]).sized_dims[2:] for name in problem.window_tensors)
    axes = formula.sized_axes(problem, inputs, outputs)
    return (WindowAxis(),) * (3 - len(axes)) + axes


def weights_in_3d(problem: Convolution | Deconvolution) -> TensorRef:
    """[g, oc, ic, d, h, w]"""
    weights = TensorRef("weights", problem.weights).insert_axes(0, int(not problem.has_group_axis))
    return weights.insert_axes(3, 3 - len(problem.axes))


def convolution_epilogue(problem: Convolution | Deconvolution) -> Epilogue:
    bias = [Operation.binary("add", TensorRef("bias", problem.bias.insert_axes(0)))] if problem.bias else []
    return Epilogue.of(problem, *bias).map(in_3d)
