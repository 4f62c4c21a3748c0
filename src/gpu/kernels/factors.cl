/* What a product's kernel reads and writes, for each kind of product. A convolution and a filter's
 * gradient are products whose first factor is gathered from the input as it is fetched:
 *
 *   defined             rows            terms           columns
 *   IS_CONVOLUTION      output pixels   taps, channels  a group's features
 *   IS_FILTER_GRADIENT  taps, channels  output pixels   a group's features
 *
 * With CODE_BITS and HEADER_NUMBERS, the second factor is the blocks of tsm_block_matmul(). */
#include "gpu/kernels/tile.cl"
#include "gpu/kernels/window.cl"

#define PRODUCT_PARAMETERS \
    TSM_BUFFER(a), TSM_BUFFER(b), TSM_BUFFER(result), tsm_product_arguments product
#define TASK(number, rows, columns)                                                                \
    task_of(&product, TSM_AT(a_element, a), TSM_AT(b_element, b), TSM_AT(element, result), number, \
            rows, columns)

/* One tile of one split of one matrix. */
typedef struct {
    const TSM_GLOBAL a_element *a;
    const TSM_GLOBAL b_element *b;
    TSM_GLOBAL element *result;
    tsm_index row, column, first, end;
    tsm_index phase; /* Of a convolution. */
} task;

TSM_INLINE task task_of(const tsm_product_arguments *product, const TSM_GLOBAL a_element *a,
                        const TSM_GLOBAL b_element *b, TSM_GLOBAL element *result, tsm_index number,
                        int rows, int columns) {
    task own = {a, b, result, 0, 0, 0, product->terms, 0};
    own.column = take(&number, product->column_tiles) * columns;
    own.row = take(&number, product->row_tiles) * rows;
    UNROLLED for (int i = 0; i < TSM_BATCH_AXES; i++) {
        if (i >= product->batch_rank) break;
        tsm_index position = take(&number, product->batch[i].extent);
        own.a += position * product->batch[i].a_stride;
        own.b += position * product->batch[i].b_stride;
        own.result += position * product->batch[i].result_stride;
    }
    tsm_index split = take(&number, product->splits);
    own.result += split * product->count;
    own.phase = number;
#ifdef IS_FILTER_GRADIENT
    tsm_index pixels = product->terms / product->images;
    own.first = (tsm_index)((int64_t)number * product->images / product->parts) * pixels;
    own.end = (tsm_index)((int64_t)(number + 1) * product->images / product->parts) * pixels;
    own.result += number * (product->count / product->parts);
    own.phase = 0;
#endif
    own.first += split * product->split_terms;
    own.end = least(own.end, own.first + product->split_terms);
    return own;
}

/* Four channels of what a tap of an output pixel sees. */
TSM_INLINE quad fetch_patch(const tsm_product_arguments *product, const task *own, tsm_index pixel,
                            tsm_index tap) {
    const tsm_device_window *window = &product->window;
    tsm_index channel = take(&tap, window->tap_terms);
    pixel = pixel_seen(window, place_of(window, pixel, own->phase), tap);
    if (pixel < 0) return zeros();
    return load_a(own->a + (pixel * window->channels + channel), 1, window->depth - channel,
                  product->a.is_aligned);
}

TSM_INLINE quad fetch_rows(const tsm_product_arguments *product, const task *own, tsm_index row,
                           tsm_index term) {
    if (row >= product->a.extent || term >= own->end) return zeros();
#if defined(IS_CONVOLUTION)
    return fetch_patch(product, own, row, term);
#elif defined(IS_FILTER_GRADIENT)
    return fetch_patch(product, own, term, row);
#else
    return fetch_a(own->a, product->a, row, term, own->end);
#endif
}

TSM_INLINE quad fetch_columns(const tsm_product_arguments *product, const task *own,
                              tsm_index column, tsm_index term) {
#ifdef CODE_BITS
    quad weights = zeros();
    if (column >= product->b.extent || term >= own->end) return weights;
    tsm_index code = take(&term, product->block);
    const TSM_GLOBAL float *header =
        (const TSM_GLOBAL float *)(own->b + column * product->b.stride +
                                   term * product->b.term_stride);
    float zero = HEADER_NUMBERS == 2 ? header[1] : (float)(1 << (CODE_BITS - 1));
    uint32_t codes = CODE_BITS == 4 ? ((const TSM_GLOBAL uint16_t *)(header + HEADER_NUMBERS))[code / 4]
                                    : ((const TSM_GLOBAL uint32_t *)(header + HEADER_NUMBERS))[code / 4];
    UNROLLED for (int i = 0; i < 4; i++, codes >>= CODE_BITS) {
        weights.at[i] = ((float)(codes & ((1 << CODE_BITS) - 1)) - zero) * header[0];
    }
    return weights;
#else
    return fetch_b(own->b, product->b, column, term, own->end);
#endif
}

/* The first term from `term` on whose tap is no hole for the task's phase. */
TSM_INLINE tsm_index skip_holes(const tsm_product_arguments *product, const task *own,
                                tsm_index term) {
#if defined(IS_CONVOLUTION) && !defined(IS_PLAIN)
    const tsm_device_window *window = &product->window;
    place first = place_of(window, 0, own->phase);
    while (term < own->end) {
        tsm_index tap = term, into = take(&tap, window->tap_terms);
        bool is_hole = false;
        UNROLLED for (int i = 2; i >= 0; i--) {
            const tsm_device_axis *axis = &window->axes[i];
            tsm_index spread =
                first.along[i] * axis->stride + take(&tap, axis->size) * axis->dilation;
            is_hole |= take(&spread, axis->input_dilation) != axis->residue;
        }
        if (!is_hole) break;
        term += window->tap_terms.value - into;
    }
#endif
    return term;
}

/* Where a row starts in the task's result, or -1 if it only fills up a tile, a quad or a phase. */
TSM_INLINE tsm_index locate_row(const tsm_product_arguments *product, const task *own,
                                tsm_index row) {
    if (row >= product->a.extent) return -1;
#if defined(IS_CONVOLUTION) && !defined(IS_PLAIN)
    place at = place_of(&product->window, row, own->phase);
    row = at.image;
    UNROLLED for (int i = 0; i < 3; i++) {
        if (at.along[i] >= product->window.axes[i].output) return -1;
        row = row * product->window.axes[i].output + at.along[i];
    }
#elif defined(IS_FILTER_GRADIENT)
    tsm_index channel = take(&row, product->window.tap_terms);
    if (channel >= product->window.depth) return -1;
    row += channel * product->window.taps;
#endif
    return row * product->row_stride;
}
