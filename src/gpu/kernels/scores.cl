/* What attention's kernels share: a head's operands, its scores, and the online softmax.
 *
 * A query keeps the peak of its scores so far, and sums that are weighted by e^(score - peak). A
 * higher peak scales the sums down, and the end divides them by the total of the weights. */
#define A f32
#define B f32
#include "gpu/kernels/tile.cl"

#define ATTENTION_PARAMETERS                                                                   \
    TSM_BUFFER(query), TSM_BUFFER(key), TSM_BUFFER(value), TSM_BUFFER(bias), TSM_BUFFER(keep), \
        TSM_BUFFER(fill), TSM_BUFFER(dy), TSM_BUFFER(result), TSM_BUFFER(second_result),       \
        TSM_BUFFER(summaries), tsm_attention_arguments attention

/* The first peak. It is finite, so that -infinity weighs 0 until a later key does better. */
#define LOWEST (-0x1.FFFFFEp127F)

typedef struct {
    const TSM_GLOBAL float *start;
    tsm_factor positions;
    tsm_index elements;
} vectors;

typedef struct {
    tsm_index batch, number, row, column; /* The last two are where the group's results start. */
    const TSM_GLOBAL float *bias, *fill;
    const TSM_GLOBAL uint8_t *keep;
} head;

TSM_INLINE head head_of(const tsm_attention_arguments *attention, const TSM_GLOBAL float *bias,
                        const TSM_GLOBAL uint8_t *keep, const TSM_GLOBAL float *fill, int rows,
                        int columns) {
    head own = {TSM_GROUP, 0, 0, 0, bias, fill, keep};
    own.column = take(&own.batch, attention->column_tiles) * columns;
    own.row = take(&own.batch, attention->row_tiles) * rows;
    own.number = take(&own.batch, attention->heads);
    return own;
}

TSM_INLINE vectors vectors_of(const head *own, const TSM_GLOBAL float *start, tsm_vectors all) {
    vectors found = {start + (own->batch * all.batch_stride + own->number * all.head_stride),
                     all.positions, all.elements};
    return found;
}

#define HEAD(rows, columns)                                                                    \
    head_of(&attention, TSM_AT(float, bias), TSM_AT(uint8_t, keep), TSM_AT(float, fill), rows, \
            columns)
#define VECTORS(name) vectors_of(&own, TSM_AT(float, name), attention.name)

/* The number of a position's vector in a dense [batch, positions, heads, elements]. */
TSM_INLINE tsm_index vector_number(const tsm_attention_arguments *attention, const head *own,
                                   tsm_index positions, tsm_index position) {
    return (own->batch * positions + position) * attention->heads.value + own->number;
}

TSM_INLINE tsm_index cell_of(const head *own, tsm_cells cells, tsm_index query, tsm_index key) {
    return own->batch * cells.batch_stride + own->number * cells.head_stride +
           query * cells.query_stride + key * cells.key_stride;
}

TSM_INLINE float scale_of(const tsm_attention_arguments *attention) {
    return TSM_F32_OF_BITS((uint32_t)attention->scale_bits);
}

/* Turns a dot product into a score, and says whether the product had a part in it. Past the last
 * query or key, a score is -infinity. */
TSM_INLINE bool score(const tsm_attention_arguments *attention, const head *own, tsm_index query,
                      tsm_index key, float *x) {
    if (query >= attention->query.positions.extent || key >= attention->key.positions.extent) {
        *x = -TSM_INFINITY;
        return false;
    }
    if (attention->has_mask && !own->keep[cell_of(own, attention->keep, query, key)]) {
        *x = own->fill[cell_of(own, attention->fill, query, key)];
        return false;
    }
    *x *= scale_of(attention);
    if (attention->has_bias) *x += own->bias[cell_of(own, attention->bias, query, key)];
    return true;
}

/* What sums that were weighted against one peak must be multiplied by, for a peak that is no lower.
 */
TSM_INLINE float decay(float old_peak, float peak) {
    return old_peak == peak ? 1 : exp(old_peak - peak);
}

/* Adds a score's weight to the total. If it is NaN, only the total keeps that, since the row may
 * have to be weighted by zeros. */
TSM_INLINE float weigh(float score, float peak, float *total) {
    float weight = exp(score - peak);
    *total += weight;
    return weight == weight ? weight : 0;
}

/* Softmax is undefined where a score is NaN or +infinity, which makes the total NaN, and where all
 * are -infinity, which makes it 0. */
TSM_INLINE float normaliser(const tsm_attention_arguments *attention, float total) {
    return total > 0 ? 1 / total : attention->zero_undefined_rows ? 0 : TSM_NAN;
}

TSM_INLINE float log_total(float peak, float total) {
    return total > 0 ? peak + log(total) : TSM_NAN;
}

TSM_INLINE quad scaled(quad x, float factor) {
    UNROLLED for (int i = 0; i < 4; i++) x.at[i] *= factor;
    return x;
}

/* Writes a quad of vector `number` of a result, if there is one at `column`. */
TSM_INLINE void store_vector(TSM_GLOBAL float *result, tsm_index number, tsm_index elements,
                             tsm_index column, quad x) {
    if (column >= elements) return;
    store(result + (number * elements + column), 1, elements - column, elements % 4 == 0, x);
}
