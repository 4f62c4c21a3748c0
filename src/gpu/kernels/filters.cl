/* Convolutions, and their filters' gradients, whose groups are too narrow for a tile. An item makes
 * one sum, and neighbours take neighbouring features. A tap has no terms but its channels. */
#include "gpu/kernels/factors.cl"

ENTRY void convolve_directly(PRODUCT_PARAMETERS) {
    tsm_index number = launch_item();
    if (number >= product.count) return;
    tsm_index feature = take(&number, product.window.features), group = feature;
    take(&group, product.window.group_features);
    tsm_index depth = product.window.depth;
    const TSM_GLOBAL a_element *x = TSM_AT(a_element, a) + group * depth;
    const TSM_GLOBAL b_element *weights = TSM_AT(b_element, b) + feature * product.b.stride;
    place at = place_of(&product.window, number, 0);
    element sum = 0;
    FOR_EACH_TAP(product.window, at, tap, pixel) {
        for (tsm_index i = 0; i < depth; i++) {
            sum = MULTIPLY_ADD(widen_a(x[pixel * product.window.channels + i]),
                               widen_b(weights[(tap * depth + i) * product.b.term_stride]), sum);
        }
    }
    TSM_AT(element, result)[launch_item()] = sum;
}

#ifdef IS_FILTER_GRADIENT
ENTRY void correlate_directly(PRODUCT_PARAMETERS) {
    tsm_index number = launch_item();
    if (number >= product.count * product.splits.value) return;
    tsm_index feature = take(&number, product.window.features), group = feature;
    take(&group, product.window.group_features);
    task own = TASK(number, 1, 1);
    tsm_index tap = own.row, channel = take(&tap, product.window.tap_terms);
    own.a += group * product.window.depth + channel;
    element sum = 0;
    for (tsm_index i = own.first; i < own.end; i++) {
        tsm_index pixel = pixel_seen(&product.window, place_of(&product.window, i, 0), tap);
        if (pixel < 0) continue;
        sum = MULTIPLY_ADD(own.a[pixel * product.window.channels],
                           own.b[i * product.b.term_stride + feature], sum);
    }
    own.result[locate_row(&product, &own, own.row) + feature * product.column_stride] = sum;
}
#endif
