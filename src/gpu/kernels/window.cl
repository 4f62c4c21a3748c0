/* Which input pixels a window sees. Pixels and taps are numbered in row-major order. */
#include "gpu/kernels/common.cl"

/* The usual window has at most two axes and no holes, and saying so frees registers. */
#ifdef IS_PLAIN
enum { FIRST_AXIS = 1, MAY_HAVE_HOLES = 0 };
#else
enum { FIRST_AXIS = 0, MAY_HAVE_HOLES = 1 };
#endif

typedef struct {
    tsm_index image, along[3];
} place;

/* Output pixel number `pixel` of those that have phase number `phase`. */
TSM_INLINE place place_of(const tsm_device_window *window, tsm_index pixel, tsm_index phase) {
    place at = {0, {0, 0, 0}};
    UNROLLED for (int i = 2; i >= FIRST_AXIS; i--) {
        const tsm_device_axis *axis = &window->axes[i];
        at.along[i] = take(&pixel, axis->steps);
        if (MAY_HAVE_HOLES)
            at.along[i] = at.along[i] * axis->phases.value + take(&phase, axis->phases);
    }
    at.image = pixel;
    return at;
}

/* The input position that a tap sees, or -1 if it sees padding or a hole. */
TSM_INLINE tsm_index position_seen(const tsm_device_axis *axis, tsm_index output, tsm_index tap) {
    tsm_index position = output * axis->stride + tap * axis->dilation - axis->before;
    if (position < 0) return -1;
    bool has_holes = MAY_HAVE_HOLES ? axis->input_dilation.value > 1 : false;
    if (has_holes && take(&position, axis->input_dilation)) return -1;
    return position < axis->input ? position : -1;
}

/* Likewise, for all axes. */
TSM_INLINE tsm_index pixel_seen(const tsm_device_window *window, place at, tsm_index tap) {
    tsm_index positions[3] = {0, 0, 0}, pixel = at.image;
    UNROLLED for (int i = 2; i >= FIRST_AXIS; i--) {
        const tsm_device_axis *axis = &window->axes[i];
        positions[i] = position_seen(axis, at.along[i], take(&tap, axis->size));
    }
    if ((positions[0] | positions[1] | positions[2]) < 0) return -1;
    UNROLLED for (int i = FIRST_AXIS; i < 3; i++) pixel =
        pixel * window->axes[i].input + positions[i];
    return pixel;
}

/* Runs the next statement for each `tap` that sees an input `pixel`, in order. */
#define ALONG(window, at, i, outer_tap, outer_pixel, tap, pixel)                              \
    for (tsm_index t##i = 0, seen##i, tap, pixel; t##i < (window).axes[i].size.value; t##i++) \
        if ((seen##i = position_seen(&(window).axes[i], (at).along[i], t##i)) >= 0 &&         \
            (tap = (outer_tap) * (window).axes[i].size.value + t##i,                          \
             pixel = (outer_pixel) * (window).axes[i].input + seen##i, (void)tap, true))
#define FOR_EACH_TAP(window, at, tap, pixel)          \
    ALONG(window, at, 0, 0, (at).image, tap0, pixel0) \
    ALONG(window, at, 1, tap0, pixel0, tap1, pixel1)  \
    ALONG(window, at, 2, tap1, pixel1, tap, pixel)
