"""Runs your own OpenCL kernel between two primitives, with one context, one queue and no copies."""

import numpy as np
import pyopencl as cl
import pyopencl.array

import dnnl_runtime as dnnl
from dnnl_ocl import interop

CAUSAL_MASK = """
kernel void hide_the_future(global float *scores) {
    const size_t query = get_global_id(0), key = get_global_id(1);
    if (key > query) scores[query * get_global_size(1) + key] = -INFINITY;
}
"""
TOKENS, WIDTH = 64, 32

context = cl.Context([interop.cl_device("ocl")])
queue = cl.CommandQueue(context)
hide_the_future = cl.Kernel(cl.Program(context, CAUSAL_MASK).build(), "hide_the_future")
embeddings = np.random.default_rng(0).standard_normal((TOKENS, WIDTH), np.float32) / 4
x = cl.array.to_device(queue, embeddings)
scores = cl.array.empty(queue, (TOKENS, TOKENS), np.float32)

# The stream enqueues on the same queue, and the memories share the arrays' data.
stream = interop.stream(queue)
rows, columns, square = interop.memory(x), interop.memory(x.T), interop.memory(scores)
product = dnnl.Primitive(dnnl.matmul(stream.engine, rows.desc, columns.desc, square.desc))
softmax = dnnl.Primitive(dnnl.softmax_forward(stream.engine, square.desc, square.desc, axis=-1))

# The queue is in order, so the events are optional here. An out-of-order queue needs them.
multiplied = product.execute(stream, src=rows, weights=columns, dst=square)
masked = hide_the_future(queue, scores.shape, None, scores.data, wait_for=[interop.cl_event(multiplied)])
softmax.execute(stream, src=square, dst=square, wait_for=[interop.event(masked)])

odds = np.tril(np.exp(embeddings @ embeddings.T))
np.testing.assert_allclose(scores.get(), odds / odds.sum(axis=1, keepdims=True), rtol=1e-4)
print(f"causal attention weights are right on {stream.engine.name}")
