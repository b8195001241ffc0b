"""The builder that all importers use. An importer states only the rules of its own format.

| Module | Job |
|---|---|
| `traced` | `Traced`, a tensor with operators and views, and `op`, which applies any op of the graph |
| `algebra`, `indexing`, `layers`, `narrow`, `recurrent` | Ops that all formats share, from `narrow` to `layer_norm` |
| `folding`, `folding_lines` | Ops on small constants and on sizes, worked out on the host |
| `bounds`, `checks` | The range of an integer tensor, and run-time checks for what it does not prove |
| `emitting`, `outline` | The finished graph, with repeated ops merged |
| `splicing`, `overwriting`, `state_ports` | Changes to a finished graph, such as writing a cache in place |
"""
