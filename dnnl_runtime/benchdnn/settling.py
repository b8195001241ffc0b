"""For each driver, the keys that follow from several options together, or from an option and the shape."""

from __future__ import annotations

from dnnl_runtime.benchdnn.subject import Skipped
from dnnl_runtime.config import geometry
from dnnl_runtime.config import onednn_names as names
from dnnl_runtime.config.families import FAMILIES
from dnnl_runtime.config.notation import Dims, ShapePairs, parse_dims, parse_number, spell_dims, split_chain, with_size
from dnnl_runtime.config.onednn_names import Keys
from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.algorithms import BINARY_ALGORITHMS, USE_DST

_RNN_ACTIVATIONS = ("src_layer", "src_iter", "src_iter_c", "dst_layer", "dst_iter", "dst_iter_c")


def convolution(keys: Keys) -> Keys:
    dtypes = keys.get("dtype", "f32").split(":")
    return names.with_depthwise(keys, dtypes[len(dtypes) // 2], keys.get("bias", ""))


def matmul(keys: Keys) -> Keys:
    """Derive the runtime dims of dst from those of src and weights, or handle --grouped."""
    keys = _within_rank(keys)
    if "_group_sizes" in keys:
        return _grouped_matmul(keys)
    src, weights = (int(keys.get(f"runtime_dims.{name}", 0)) for name in ("src", "weights"))
    columns = 1 << _rank(keys) - 1
    dst = src & ~columns | weights & ~(columns >> 1)
    return keys | ({"runtime_dims.dst": str(dst)} if dst else {})


def eltwise(keys: Keys) -> Keys:
    used = names.ELTWISE_PARAMETERS.get(keys["algorithm"].removesuffix(USE_DST), 0)
    for name in ("alpha", "beta")[used:]:
        check(not parse_number(keys[name]), f"{keys['algorithm']} has no {name}")
    return keys


def weighted_sum(keys: Keys) -> Keys:
    count = sum(name.startswith("dtype.src") for name in keys) or 1
    factors = keys["factors"].split(":")
    check(len(factors) in (1, count), f"there are {len(factors)} scales for {count} sources")
    return keys | {"factors": ":".join(factors * (count // len(factors)))}


def reorder(keys: Keys) -> Keys:
    ends = {"cpu2gpu": {"engine": "cpu", "dst_engine": keys["engine"]}, "gpu2cpu": {"dst_engine": "cpu"}}
    return _within_rank(keys) | ends.get(keys.get("_cross", ""), {})


def rnn(keys: Keys) -> Keys:
    keys = {name: text for name, text in keys.items() if name != "activation" or keys["cell"] == "vanilla_rnn"}
    for size in ("l", "t"):
        if f"_{size}" in keys:
            keys["shape"] = with_size(keys["shape"], size, int(keys[f"_{size}"]))
    if keys.get("dtype.weights_layer") == "s8":
        if keys.get("prop_kind", "forward_inference") != "forward_inference":
            raise Skipped("Case not supported: integer recurrent layers are for inference")
        policies = dict.fromkeys(("layer", "iter"), keys.get("_scaling", "common"))
        policies |= {"projection": keys.get("_scaling_projection", "common")} if "projection" in keys else {}
        keys["scales"] = "+".join(["src_layer:common", *(f"weights_{name}:{each}" for name, each in policies.items())])
        keys["zero_points"] = "src_layer:common" * (keys["dtype.src_layer"] == "u8")
    return keys | (_rnn_strides(keys) if "_has_gaps" in keys else {})


def attention(keys: Keys) -> Keys:
    """Adapt the shape: benchdnn gives the keys transposed, and names the mask's shape in an option."""
    query, key, value = (tensors := list(map(parse_dims, keys["shape"].split(":"))))[:3]
    check([len(dims) for dims in tensors] == [4] * 3, "expected query, key and value with 4 axes each")
    heads = int(keys.get("_kv_heads", key[1]))
    check(heads == key[1], f"kv_head_number is {heads}, but the keys have {key[1]} heads")
    layout = MemoryDesc(key, "f32", keys.get("layout.key", "abx")).permute_axes((0, 1, 3, 2))
    masks = {"buffer": (*query[:3], key[3]), "buffer_2d": (1, 1, query[2], key[3]), "buffer_1d": (1, 1, 1, key[3])}
    shapes = (query, layout.dims, value, *([masks[keys["_mask"]]] if "_mask" in keys else []))
    return keys | {"shape": ":".join(map(spell_dims, shapes)), "layout.key": str(layout.tag)}


def pooling(keys: Keys) -> Keys:
    """Like benchdnn, skip avg_exclude_padding if a window may lie entirely in the padding."""
    if keys.get("algorithm") == "avg_exclude_padding":
        for axis in _sizes("pooling", keys).window():
            if max(axis.before, axis.after) >= axis.reach or axis.dilation > axis.input:
                raise Skipped("Invalid case: a window may lie wholly in the padding")
    return keys


def _grouped_matmul(keys: Keys) -> Keys:
    """Translate --grouped. In benchdnn, each group has its own bias and its own value of a mask-0 binary operand."""
    cuts_rows, (src, weights, *_) = keys["_grouped_axis"] == "0", map(parse_dims, keys["shape"].split(":"))
    form = "MxK:GxKxN" if cuts_rows else "MxK:KxN"
    check((len(src), len(weights)) == (2, 2 + cuts_rows), f"groups along axis {keys['_grouped_axis']} need {form}")
    total, extent = sum(map(int, keys["_group_sizes"].split(":"))), src[not cuts_rows]
    check(total == extent, f"the group sizes add up to {total}, but the axis that they cut has {extent}")
    check("bias" not in keys or keys["bias_mask"] == "2", "a grouped matmul takes only --bia_mask=2")
    if any(int(mask) for name, mask in keys.items() if name.startswith("runtime_dims")):
        raise Unimplemented("--runtime_dims_masks does not go with --grouped")
    settled = {name: text for name, text in keys.items() if name != "bias_mask"} | {"group_sizes": keys["_group_sizes"]}
    if cuts_rows and "post_ops" in keys:
        settled["post_ops"] = "+".join(_grouped_post_op(*link.split(":")) for link in split_chain(keys["post_ops"]))
    return settled


def _grouped_post_op(name: str, *fields: str) -> str:
    """Translate a post-op of a grouped matmul. An operand tagged "grouped" is row-major, with the groups of dst."""
    if name == "pow" or name.removeprefix("binary_") not in BINARY_ALGORITHMS:  # The bare pow is the eltwise one.
        return ":".join([name, *fields])
    dtype, policy, tag, *surplus = *fields, *("f32", "0", "any")[len(fields) :]
    if policy.lower() in ("0", "common"):
        policy, tag = "per_group", "any"
    return ":".join([name, dtype, policy, "ab" if tag.lower() == "grouped" else tag, *surplus])


def _sizes(op: str, keys: Keys) -> ShapePairs:
    sizes = FAMILIES[op].notation.parse(keys["shape"])
    assert isinstance(sizes, ShapePairs)
    return sizes


def _rank(keys: Keys) -> int:
    return len(parse_dims(keys["shape"].partition(":")[0]))


def _within_rank(keys: Keys) -> Keys:
    """Drop the bits of runtime-dim masks that lie beyond the rank, as benchdnn does."""
    masks = (name for name in keys if name.startswith("runtime_dims"))
    return keys | {name: str(int(keys[name]) % (1 << _rank(keys))) for name in masks}


def _rnn_strides(keys: Keys) -> Keys:
    shape = with_size(keys["shape"], "mb", int(keys["mb"])) if "mb" in keys else keys["shape"]
    options = {"direction": "left2right", "first_state": True, "last_state": True} | keys
    dims = geometry.rnn(_sizes("rnn", {"shape": shape}), options).dims
    present = (name for name in _RNN_ACTIVATIONS if name in dims)
    return {f"layout.{name}": _strides_with_gaps(dims[name], keys.get(f"layout.{name}", "any")) for name in present}


def _strides_with_gaps(dims: Dims, tag: str) -> str:
    """Return strides in the tag's order, where each but the innermost is one element larger than necessary."""
    dense = MemoryDesc(dims, "f32", "abx" if tag == "any" else tag).strides
    strides, stride = [0] * len(dims), 1
    for axis in sorted(range(len(dims)), key=lambda axis: (dense[axis], -axis)):
        strides[axis], stride = stride, stride * dims[axis] + 1
    return spell_dims(tuple(strides))
