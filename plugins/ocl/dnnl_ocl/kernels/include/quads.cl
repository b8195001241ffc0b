// The sum or the maximum over the four lanes that share a row of a tensor-core product.

INLINE float across_row(float x, const bool adds) {
    UNROLL for (int distance = 1; distance <= 2; distance++) {
        const float other = as_float(exchange(as_uint(x), distance));
        x = adds ? x + other : fmax(x, other);
    }
    return x;
}
