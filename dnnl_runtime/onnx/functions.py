"""Ops that are defined by other ops, in ONNX's standard or in the model itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper, shape_inference

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.onnx.definition import Input
from dnnl_runtime.onnx.determinant import determinant

BY_DEFINITION = frozenset(
    {
        *("Attention", "CenterCropPad", "FlexAttention", "GeGLU", "GroupedMatMul", "LinearAttention", "LogCumSumExp"),
        *("Det", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "SwiGLU"),
        *("Pack", "Unpack"),
    }
)
"""Ops that may be expanded to their definitions, which use only supported ops.

They are listed explicitly because a body may depend on input types, so it cannot be checked in advance.
"""


def standard_function(node: NodeProto, schema: Any, opset: int, inputs: Sequence[Input | None]) -> FunctionProto:
    """Return the standard's body for a node with these inputs. `schema` is Any because its stubs are incomplete."""
    if node.op_type == "Det":
        return determinant(*inputs)
    plain = schema.function_opset_versions
    versions = [*plain, *schema.context_dependent_function_opset_versions]
    if not versions:
        raise Unimplemented(f"ONNX gives no definition of it in opset {opset}")
    version = max((each for each in versions if each <= opset), default=min(versions))  # A body declares its own opset.
    if version in plain:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_type_proto(each).SerializeToString() for each in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (RuntimeError, ValueError, shape_inference.InferenceError) as error:
            raise InvalidArguments(f"ONNX's definition does not take it: {error}") from None
    check(body, "ONNX's definition does not take these attributes and inputs")
    function = FunctionProto()
    function.ParseFromString(body)
    return function


def instantiated(function: FunctionProto, attributes: Iterable[AttributeProto]) -> FunctionProto:
    """Copy a function, and replace its references to attributes with the caller's values or the defaults."""
    copy = FunctionProto()
    copy.CopyFrom(function)
    _substitute(copy.node, {each.name: each for each in (*function.attribute_proto, *attributes)})
    return copy


def _substitute(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if not attribute.ref_attr_name:
                _substitute(attribute.g.node, given)
            elif attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                del node.attribute[position]


def _type_proto(port: Input | None) -> TypeProto:
    if port is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(port.dtype.numpy), port.pattern)
