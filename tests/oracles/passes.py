"""The kit's problems, stripped of what an outside oracle cannot be asked, with their backward passes."""

import inspect

import numpy as np

import dnnl_runtime as dnnl
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.testing import cases, reference, reference_only
from dnnl_runtime.testing.data import random_inputs, seeded

# Other tests hold these kinds and keywords to ONNX Runtime and to NumPy.
_OUR_KINDS = ("dft", "fused", "grouped_matmul", "non_max_suppression", "random")
FORWARD_KINDS = [kind for kind, (_, suffix) in cases.KINDS.items() if not suffix and kind not in _OUR_KINDS]
_OUR_VARIANTS = ("activations", "clip", "couples_gates", "lengths", "score_terms", "score_operands")


def bare_passes(kind, number, dtype, adjust=lambda keywords: keywords):
    """The forward problem, then its backward ones: row-major, in one float type, and without attributes."""
    case = cases.generate(kind, number)
    function = getattr(dnnl, case.function)
    parameters = inspect.signature(function).parameters

    def plain(name, value):
        value = case.actual.get(name, value)
        if isinstance(value, dnnl.SparseDesc):
            return dnnl.SparseDesc(value.dims, dtype, value.encoding, nnz=value.nnz)
        if not isinstance(value, dnnl.MemoryDesc):
            return [plain(f"srcs[{i}]", each) for i, each in enumerate(value)] if name == "srcs" else value
        is_position = name == "indices" or (kind, name) == ("arg_reduction", "dst")
        keeps_type = is_position or (name == "mask" and not value.dtype.is_float)
        return dnnl.MemoryDesc(value.dims, "s8" if name == "src2" else value.dtype if keeps_type else dtype)

    kept = parameters.keys() - _OUR_VARIANTS
    keywords = {name: plain(name, value) for name, value in case.keywords.items() if name in kept}
    keywords |= {"prop_kind": "forward_training"} if "prop_kind" in parameters else {}
    keywords |= {"scales": case.keywords["scales"]} if kind == "sum" else {}
    keywords |= {"scale_shift_dtype": "f32"} if "scale_shift_dtype" in keywords else {}
    if keywords.get("algorithm") in dnnl.plugin.BITWISE_ALGORITHMS:  # Floats have none.
        keywords["algorithm"] = "add"
    if kind == "convolution_depthwise":
        op = next(op for op in case.keywords["post_ops"] if isinstance(op, dnnl.plugin.DepthwiseOp))
        keywords["post_ops"] = [
            dnnl.post.depthwise(dtype, op.bias_dtype and dtype, dtype, op.kernel, op.stride, op.padding)
        ]
        keywords["prop_kind"] = "forward_inference"
    suffixes = [suffix for name, suffix in cases.KINDS.values() if name == kind and suffix]
    shares_keys = kind == "attention" and keywords["key"].dims[0] != keywords["query"].dims[0]
    if keywords.get("algorithm") == "round" or shares_keys or keywords.get("softmax"):
        suffixes = []
    with reference_only():
        hint = function("cpu", **adjust(keywords))
        backward = [
            getattr(dnnl, case.function.removesuffix("_forward") + suffix)("cpu", hint=hint) for suffix in suffixes
        ]
    return [problem_of(pd) for pd in (hint, *backward)]


def solved(passes):
    """For each pass, the problem, all the values so far, and the reference's outputs."""
    values = random_inputs(passes[0])
    if passes[0].kind == "batch_normalization":  # The gradient of a close pair would show that their mean is f32.
        values["src"] = values["src"].astype(np.float16).astype(values["src"].dtype)
    for problem in passes:
        for name in problem.arguments.keys() - values.keys():
            desc = problem.arguments[name]
            if name not in problem.output_names or name in problem.updated_names:
                values[name] = seeded(name).standard_normal(desc.dims).astype(desc.dtype.numpy)
        outputs = reference.outputs(problem, values)
        yield problem, dict(values), outputs
        values |= {name: output for name, output in outputs.items() if not name.startswith("diff_")}


def assert_agree(ours, theirs, tolerance, what):
    """Relative to each value, plus to the typical one."""
    ours, theirs = np.asarray(ours).astype(np.float64), np.asarray(theirs).astype(np.float64)
    finite = ours[np.isfinite(ours)]
    typical = max(np.sqrt(np.mean(finite**2)), 1) if finite.size else 0
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * typical, err_msg=what)
