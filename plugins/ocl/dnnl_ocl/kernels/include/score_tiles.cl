// What attention and its gradients share on tensor cores: sheets of tokens, and tiles of scores in registers.

#define FOR_EACH_SCORE(lower, i, count)                                                                                \
    UNROLL for (int pair = 2 * lower; pair < (count) / 2; pair += 4) UNROLL for (int i = pair; i < pair + 2; i++)

// A corner is an image, a head and a first token.
#define FIND(name, TOKENS, TOKENS_FACTOR, TILE_TOKENS, FEATURES)                                                       \
    INLINE int find_##name(const args_t args, const point_t corner, const int row, const int column, point_t *at) {    \
        *at = corner;                                                                                                  \
        at->i[2] += row, at->i[3] = column;                                                                            \
        const int count = FEATURES % 64 == 0 ? name##_PIECE : clamp(FEATURES - column, 0, name##_PIECE);               \
        return TOKENS_FACTOR % TILE_TOKENS == 0 || at->i[2] < TOKENS ? count : 0;                                      \
    }

// The fma keeps this product from being fused into a later sum. Both passes then round it alike, so a huge score
// exactly cancels its saved softmax statistic.
INLINE float scaled(const float product) { return fma(product, SCALE, 0.0f); }

// Rounds the scores to 16 bits. One product's sums already have the register layout of the next one's left operand.
INLINE void narrow(uint shares[STRIPS][TILE_N / 4], float scores[STRIPS][TILE_N / 2]) {
    UNROLL for (int strip = 0; strip < STRIPS; strip++) UNROLL for (int i = 0; i < TILE_N / 4; i++) {
        shares[strip][i] = PAIR_OF_SHARES(scores[strip][2 * i], scores[strip][2 * i + 1]);
        PIN_WORD(shares[strip][i]);
    }
}
