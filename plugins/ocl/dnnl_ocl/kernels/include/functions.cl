// The eltwise algorithms. NaN passes through all of them, which rules out fmax and clamp.

#define ELTWISE(name) INLINE floatv eltwise_##name(const floatv x, const float alpha, const float beta)

// Tensor-core kernels have single instructions for these, which are good to two units in the last place.
// NVIDIA's native functions are the same instructions.
#if ON_TENSOR_CORES
INLINE floatv quick_exp2(floatv x);
INLINE floatv quick_inverse(floatv x);
#elif TRUSTS_NATIVES
INLINE floatv quick_exp2(floatv x) { return native_exp2(x); }
INLINE floatv quick_inverse(floatv x) { return native_recip(x); }
#endif

#if ON_TENSOR_CORES || TRUSTS_NATIVES
#define SCALED_EXP(factor, x, y) quick_exp2((factor) * M_LOG2E_F * (x) * (y))
#else
INLINE floatv quick_inverse(floatv x) { return 1.0f / x; }
#define SCALED_EXP(factor, x, y) exp((factor) * (x) * (y))
#endif

INLINE floatv at_least(const floatv x, const float low) { return x < low ? (floatv)low : x; }
INLINE floatv at_most(const floatv x, const float high) { return x > high ? (floatv)high : x; }
INLINE floatv logistic(const floatv x) { return quick_inverse(1.0f + SCALED_EXP(-1.0f, x, 1.0f)); }

// The tail of the normal distribution is exp(-x x / 2) t p(t), where p is smooth in t = 1 / (1 + 0.3 |x|). These
// coefficients interpolate p at Chebyshev nodes; the built-in erfc is as accurate, and too slow to keep up with memory.
INLINE floatv normal_cdf(const floatv x) {
    const floatv t = quick_inverse(1.0f + 0.3f * fabs(x)), u = t - 0.5f;
    const floatv high = 0.02879515f + u * (-0.07773672f + u * (-0.03278195f + u * (0.03418037f + u * 0.002823984f)));
    const floatv p = 0.22197059f + u * (0.32915872f + u * (0.3462051f + u * (0.22210027f + u * high)));
    const floatv tail = SCALED_EXP(-0.5f, x, x) * t * p;
    return x < 0.0f ? tail : 1.0f - tail;
}

ELTWISE(abs) { return fabs(x); }
ELTWISE(ceil) { return ceil(x); }
ELTWISE(clip) { return at_most(at_least(x, alpha), beta); }
ELTWISE(clip_v2) { return eltwise_clip(x, alpha, beta); }
ELTWISE(elu) { return x > 0.0f ? x : alpha * expm1(x); }
ELTWISE(exp) { return exp(x); }
ELTWISE(expm1) { return expm1(x); }
ELTWISE(floor) { return floor(x); }
ELTWISE(hardsigmoid) { return eltwise_clip(alpha * x + beta, 0.0f, 1.0f); }
ELTWISE(hardswish) { return x * eltwise_hardsigmoid(x, alpha, beta); }
ELTWISE(linear) { return alpha * x + beta; }
ELTWISE(log) { return log(x); }
ELTWISE(log1p) { return log1p(x); }
ELTWISE(logistic) { return logistic(x); }
ELTWISE(round) { return rint(x); }
ELTWISE(sign) { return x != x ? x : sign(x) + 0.0f; }
ELTWISE(sqrt) { return sqrt(x); }
ELTWISE(square) { return x * x; }
ELTWISE(swish) { return x * logistic(alpha * x); }
ELTWISE(tanh) { return tanh(x); }
ELTWISE(trunc) { return trunc(x); }

// In PoCL's vector forms, one huge argument spoils the small ones beside it.
#define RETURN_LANE_BY_LANE(function)                                               \
    lanes_t y = {x};                                                                \
    for (int lane = 0; lane < LANES; lane++) y.lane[lane] = function(y.lane[lane]); \
    return y.vector
ELTWISE(cos) { RETURN_LANE_BY_LANE(cos); }
ELTWISE(sin) { RETURN_LANE_BY_LANE(sin); }

// Near 0, where the tail would cancel, the Taylor series.
ELTWISE(erf) {
    const floatv s = x * x;
    const floatv high = 1.2055333e-4f + s * (-1.4925650e-5f + s * (1.6462114e-6f + s * -1.6365845e-7f));
    const floatv middle = -0.026866171f + s * (0.0052239776f + s * (-8.5483270e-4f + s * high));
    const floatv series = x * (1.1283792f + s * (-0.37612639f + s * (0.11283792f + s * middle)));
    return s < 1.0f ? series : copysign(1.0f - 2.0f * normal_cdf(-1.41421356f * fabs(x)), x);
}

// 0 * -inf would be NaN.
ELTWISE(relu) {
    if (alpha == 0.0f) return at_least(x, 0.0f);
    return x > 0.0f ? x : alpha * x;
}

// In a product with a short K, GELU takes as long as the sum. If the result is rounded straight to f16, the normal tail
// is computed as exp2 of a polynomial, in half the instructions. Its error is a fiftieth of that rounding's.
ELTWISE(gelu_erf) {
#if ROUNDS_GELU_TO_F16
    const floatv u = fabs(x);
    const floatv high = 8.3689773e-3f + u * (-8.8703452e-4f + u * (5.4893258e-5f + u * -1.4329130e-6f));
    const floatv tail = quick_exp2(-1.0f + u * (-1.1511924f + u * (-0.45864579f + u * (-0.053732209f + u * high))));
    return x * (x < 0.0f ? tail : 1.0f - tail);
#else
    return x * normal_cdf(x);
#endif
}

// Nothing cancels in the negative tail: 1 + tanh(u) is 2 logistic(2u).
ELTWISE(gelu_tanh) { return x * logistic(1.59576912f * x * (1.0f + 0.044715f * x * x)); }

// With e = exp(x), tanh(log(1 + e)) is e (e + 2) / (e (e + 2) + 2), which is 1 in f32 long before x is 20.
ELTWISE(mish) {
    const floatv e = exp(at_most(x, 20.0f));
    const floatv grown = e * (e + 2.0f);
    return x * (grown / (grown + 2.0f));
}

// The power alone may overflow or underflow where the result does not, so alpha is applied between its two halves.
ELTWISE(pow) {
    if (beta == 1.0f) return alpha * x;
    if (beta == 2.0f) return alpha * x * x;
    if (fabs(alpha) == 1.0f || (beta >= -0.5f && beta < 1.0f)) return alpha * pow(x, (floatv)beta);
    const bool is_odd = fabs(fmod(beta, 2.0f)) == 1.0f;
    const floatv root = pow(x, (floatv)(is_odd ? trunc(0.5f * beta) : 0.5f * beta));
    const floatv even = alpha * root * root;
    if (!is_odd) return even;
    return beta > 0.0f ? even * x : even / x;
}

ELTWISE(soft_relu) {
    const floatv scaled = alpha * x;
    return (scaled > 0.0f ? x : (floatv)0) + log1p(exp(-fabs(scaled))) / alpha;
}
