"""A problem in oneDNN's words: its kind, its direction, its parameters and its shape as benchdnn writes it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dnnl_runtime import problems as p
from dnnl_runtime.layout import RUNTIME_DIM
from dnnl_runtime.problems.elementwise import EltwisePass
from dnnl_runtime.problems.movement import ShufflePass
from dnnl_runtime.problems.pooling import PoolingPass
from dnnl_runtime.problems.resampling import ResamplingPass
from dnnl_runtime.problems.softmax import SoftmaxPass
from dnnl_runtime.problems.terms import summary

_KINDS = {
    "select": "binary",
    "convolution_depthwise": "convolution",
    "sparse_matmul": "matmul",
    "sparse_reorder": "reorder",
    "attention": "sdpa",
    "attention_backward": "sdpa",
}
_CELLS = {"lstm": "vanilla_lstm", "gru": "vanilla_gru", "augru": "vanilla_augru"}


def primitive_kind(problem: p.Problem) -> str:
    return _KINDS.get(problem.kind) or problem.kind.partition("_backward")[0]


def prop_kind(problem: p.Problem) -> str:
    match problem:
        case p.ConvolutionDepthwise():
            return "forward_inference"
        case p.NormalizationBackward(scale=scale, diff_scale=None) if scale:
            return "backward_data"
        case p.NormalizationBackward() | p.PreluBackward() | p.RnnBackward() | p.AttentionBackward():
            return "backward"
    if "_backward" in problem.kind:
        return "backward_weights" if problem.kind.endswith("weights") else "backward_data"
    return getattr(problem, "prop_kind", "undef")


def auxiliary(problem: p.Problem) -> str:
    kind = primitive_kind(problem)
    match problem:
        case p.ConvolutionDepthwise():
            return auxiliary(problem.parts[0].problem)
        case p.ConvolutionPass(algorithm="auto", is_transposed=True):
            return "alg:deconvolution_direct"
        case p.ConvolutionPass() | p.Binary() | p.LrnPass() | PoolingPass() | ResamplingPass():
            return f"alg:{kind}_{problem.algorithm}"
        case p.Select():
            return "alg:binary_select"
        case EltwisePass(function=function):
            return f"alg:eltwise_{problem.keywords['algorithm']} alpha:{function.alpha:g} beta:{function.beta:g}"
        case SoftmaxPass():
            is_forgiving = isinstance(problem, p.Softmax) and problem.inf_as_zero and problem.algorithm == "accurate"
            return f"alg:softmax_{problem.algorithm}{'_inf_as_zero' * is_forgiving} axis:{problem.axis}"
        case p.Reduction():
            return f"alg:reduction_{problem.algorithm} p:{problem.p:g} eps:{problem.epsilon:g}"
        case p.NormalizationPass():
            return f"flags:{_flags(problem)}"
        case p.RnnPass():
            return _rnn_parameters(problem)
        case ShufflePass():
            return f"axis:{problem.axis} group:{problem.group_size}"
        case p.Concat() | p.Gather():
            return f"axis:{problem.axis}"
        case p.ArgReduction():
            return f"alg:{problem.algorithm} axis:{problem.axis} last:{problem.last:d}"
        case p.TopK():
            count = "" if problem.k is None else f" k:{_dims([problem.dst.dims[problem.axis]])}"
            return f"axis:{problem.axis} largest:{problem.largest:d}{count}"
        case p.Scan():
            flags = f"exclusive:{problem.exclusive:d} reverse:{problem.reverse:d}"
            return f"alg:{problem.algorithm} axis:{problem.axis} {flags}"
        case p.Dft():
            length = "" if problem.length is None else f" length:{_dims([problem.signal_length])}"
            return f"axis:{problem.axis} inverse:{problem.inverse:d} onesided:{problem.onesided:d}{length}"
        case p.Random():
            return f"alg:{problem.algorithm}"
        case p.NonMaxSuppression():
            most = "" if problem.max_per_class is None else f" max_per_class:{problem.max_per_class}"
            return f"centred:{problem.centred:d}{most}"
        case p.Scatter():
            return f"alg:{problem.algorithm} axis:{problem.axis}{' distinct:1' * problem.distinct}"
        case p.Attention() | p.AttentionBackward():
            window = f" window:{problem.window}" if problem.window else ""
            terms = (
                f" scores:{summary(problem.score_terms)}"
                if isinstance(problem, p.Attention) and problem.score_terms
                else ""
            )
            mask = problem.causal or ("buffer" if problem.mask else "none")
            return f"msk:{mask} scl:{problem.scale:g}{window}{terms}"
        case p.Pad():
            before = _dims((ends[0] for ends in problem.padding), if_none="0")
            return f"alg:pad_{problem.mode} before:{before} value:{problem.value:g}"
        case p.Copy() if problem.starts:
            return f"starts:{_dims(problem.starts)} steps:{_dims(problem.steps)}"
        case p.Fused():
            return f"terms:{summary(problem.terms)}"
    return ""


def shape(problem: p.Problem) -> str:
    match problem:
        case p.ConvolutionDepthwise():
            return shape(problem.parts[0].problem)
        case p.ConvolutionPass(g=g):
            channels = f"ic{g * problem.ic}oc{g * problem.oc}"
            windows = _windows(problem.axes, is_transposed=problem.is_transposed)
            return f"{f'g{g}' * problem.has_group_axis}mb{problem.mb}_{channels}{windows}"
        case PoolingPass():
            return _image(problem.tensors[problem.roles[0]].dims[:2]) + _windows(problem.axes)
        case ResamplingPass():
            src, dst = (problem.tensors[role].dims for role in problem.roles)
            axes = zip(_letters(src[2:]), src[2:], dst[2:], strict=True)
            return _image(src[:2]) + "".join(f"_i{letter}{i}o{letter}{o}" for letter, i, o in axes)
        case p.InnerProductPass():
            src, weights, _ = (problem.tensors[role].dims for role in problem.roles)
            return f"{_image(src)}oc{weights[0]}"
        case p.NormalizationPass(over="batch" | "group") if problem.src.ndims <= 5:
            return f"g{problem.groups}" * (problem.over == "group") + _image(problem.src.dims)
        case p.LrnPass():
            return f"{_image(problem.src.dims)}ls{problem.local_size}beta{problem.beta:g}"
        case p.RnnPass():
            widths = f"sic{problem.first_state}slc{problem.src_layer.dims[2]}dhc{problem.hidden}dic{problem.state}"
            return f"l{problem.layers}t{problem.steps}mb{problem.batch}{widths}"
    # oneDNN has no rank 0, and for its primitives one element is the same work. For a gather it is not.
    scalar = "scalar" if isinstance(problem, p.Gather | p.Pad | p.Copy) else "1"
    return ":".join(_dims(dims, if_none=scalar) for dims in _operand_dims(problem))


def _operand_dims(problem: p.Problem) -> list[Sequence[int]]:
    match problem:
        case p.Matmul() | p.SparseMatmul() | p.Prelu() | p.PreluBackward():
            return [problem.src.dims, problem.weights.dims]
        case p.GroupedMatmul():
            return [problem.src.dims, problem.weights.dims, *[problem.dst.dims] * (not problem.cuts_rows)]
        case p.Scatter():
            return [problem.dst.dims, problem.indices.dims, problem.updates.dims]
        case p.Binary() | p.Select() | p.Concat():
            return [desc.dims for name, desc in problem.tensors.items() if name != "dst"]
        case p.Reduction() | p.Pad() | p.Copy():
            return [problem.src.dims, problem.dst.dims]
        case p.Fused():
            return [desc.dims for desc in (*problem.srcs, *problem.dsts)]
        case p.Gather():
            return [problem.src.dims, problem.indices.dims]
        case p.Attention() | p.AttentionBackward():
            return [problem.query.dims, problem.key.dims, problem.value.dims]
        case p.SparseReorder() | p.ArgReduction() | p.TopK() | p.Dft():
            return [problem.src.dims]
        case p.NonMaxSuppression():
            return [problem.scores.dims]
    return [problem.result.dims]


def _flags(problem: p.NormalizationPass) -> str:
    keywords = problem.keywords
    flags = {
        "G": problem.use_global_stats,
        "C": problem.scale,
        "H": problem.tensors.keys() & {"shift", "diff_shift"},
        "R": keywords.get("fuse_norm_relu"),
        "A": keywords.get("fuse_norm_add_relu"),
        "M": problem.is_rms,
    }
    return "".join(letter for letter, is_set in flags.items() if is_set)


def _rnn_parameters(problem: p.RnnPass) -> str:
    direction = "unidirectional_" * (problem.directions == 1) + problem.direction
    activation = f"eltwise_{problem.activation.algorithm}" if problem.activation else "undef"
    flags = "O" * (isinstance(problem, p.RnnBackward) and problem.overwrites)
    return f"alg:{_CELLS.get(problem.cell, problem.cell)} direction:{direction} activation:{activation} flags:{flags}"


def _windows(axes: Sequence[p.WindowAxis], *, is_transposed: bool = False) -> str:
    """Format the windows as benchdnn does, where a dilation counts the gaps between taps."""
    text = ""
    for letter, axis in zip(_letters(axes), axes, strict=True):
        i, o = (axis.output, axis.input) if is_transposed else (axis.input, axis.output)
        values = {"i": i, "o": o, "k": axis.kernel, "s": axis.stride, "d": axis.dilation - 1, "p": axis.before}
        text += "_" + "".join(f"{key}{letter}{_dims([value])}" for key, value in values.items())
    return text


def _image(dims: Sequence[int]) -> str:
    keys = ("mb", "ic", *(f"i{letter}" for letter in _letters(dims[2:])))
    return "".join(key + _dims([extent]) for key, extent in zip(keys, dims, strict=False))


def _letters(axes: Sequence[object]) -> str:
    return "dhw"[3 - len(axes) :]


def _dims(dims: Iterable[int], if_none: str = "1") -> str:
    return "x".join("*" if extent == RUNTIME_DIM else str(extent) for extent in dims) or if_none
