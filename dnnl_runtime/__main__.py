"""`python -m dnnl_runtime` is the `dnnl` command."""

from dnnl_runtime.cli import main

main()
