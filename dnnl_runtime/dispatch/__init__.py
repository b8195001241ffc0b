"""Dispatch, from a problem to a kernel: plugin discovery, the ranked implementation list, and caches."""

from dnnl_runtime.dispatch.background import in_background
from dnnl_runtime.dispatch.choices import choose, is_tuned
from dnnl_runtime.dispatch.discovery import PluginInfo, find_devices, registry
from dnnl_runtime.dispatch.disk_cache import DiskCache, cache_dir
from dnnl_runtime.dispatch.environment import default_fpmath
from dnnl_runtime.dispatch.hooks import INTERFACE_VERSION, hookimpl
from dnnl_runtime.dispatch.implementation import Declined, Implementation, Plan, Rank, require
from dnnl_runtime.dispatch.kernel_cache import CacheInfo, KernelCache, primitive_cache
from dnnl_runtime.dispatch.overrides import Overrides, dispatch_state, implementations
from dnnl_runtime.dispatch.selection import Candidate, Explanation, Selection
from dnnl_runtime.dispatch.tuning import TunedPlan, tuning
from dnnl_runtime.dispatch.verbose import set_verbose, verbose

__all__ = [
    "INTERFACE_VERSION",
    "CacheInfo",
    "Candidate",
    "Declined",
    "DiskCache",
    "Explanation",
    "Implementation",
    "KernelCache",
    "Overrides",
    "Plan",
    "PluginInfo",
    "Rank",
    "Selection",
    "TunedPlan",
    "cache_dir",
    "choose",
    "default_fpmath",
    "dispatch_state",
    "find_devices",
    "hookimpl",
    "implementations",
    "in_background",
    "is_tuned",
    "primitive_cache",
    "registry",
    "require",
    "set_verbose",
    "tuning",
    "verbose",
]
