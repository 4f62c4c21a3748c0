/* Fourier transforms and mel filters. A complex tensor has a last axis of extent 2. */
#include "lower/families.h"
#include "lower/formulas.h"

static bool require_signal(tsm_graph *graph, tsm_value x, const char *name) {
    return TSM_REQUIRE(graph, tsm_extent(x, -1) == 1 || tsm_extent(x, -1) == 2,
                       "%s is %s, but its last axis must have extent 1 (real) or 2 (complex)", name,
                       tsm_type_of(x).text);
}

/* Input `index`, a positive count, or `fallback` if it is left out. */
static int64_t read_length(tsm_graph *graph, const tsm_onnx_node *node, int index, const char *name,
                           int64_t fallback) {
    tsm_value input = tsm_onnx_optional_input(node, index);
    int64_t length = input ? tsm_read_integer(graph, input, name) : fallback;
    bool fits = TSM_REQUIRE(graph, length >= 1 && length <= TSM_MAX_COUNT,
                            "%s is %" PRId64 ", but it must be between 1 and 2^46", name, length);
    return fits ? length : 1;
}

/* Pads `axis` with zeros, or crops it, at its end. */
static tsm_value fit_axis(tsm_graph *graph, tsm_value x, int axis, int64_t extent) {
    return tsm_pad_axis(graph, x, 0, axis, 0, extent - tsm_extent(x, axis));
}

/* Of a real or complex x[..., points, parts]. */
static tsm_value spectrum_of(tsm_graph *graph, tsm_value x, bool is_one_sided) {
    tsm_value y = tsm_fourier(graph, fit_axis(graph, x, tsm_rank(x) - 1, 2));
    if (!is_one_sided) return y;
    TSM_REQUIRE(graph, tsm_extent(x, -1) == 1, "onesided is set, so the signal must be real");
    return fit_axis(graph, y, tsm_rank(x) - 2, tsm_extent(x, -2) / 2 + 1);
}

/* Swapping real and imaginary parts, before and after, turns the transform around. */
static tsm_value signal_of(tsm_graph *graph, tsm_value spectrum) {
    int last = tsm_rank(spectrum) - 1;
    tsm_value swapped = tsm_reverse(graph, fit_axis(graph, spectrum, last, 2), last);
    tsm_value y = tsm_reverse(graph, tsm_fourier(graph, swapped), last);
    return tsm_over(graph, y, (double)tsm_extent(spectrum, -2));
}

/* The real signal of `length` points whose spectrum starts with `half`. Each frequency that has a
 * mirror image counts twice, since that adds the same to the real part. */
static tsm_value real_signal_of(tsm_graph *graph, tsm_value half, int64_t length) {
    int rank = tsm_rank(half), axis = rank - 2;
    half = fit_axis(graph, half, axis, length / 2 + 1);
    tsm_value frequency = tsm_positions(graph, length / 2 + 1, axis, rank);
    tsm_value is_mirrored = tsm_is_above(graph, frequency, 0);
    is_mirrored =
        tsm_and(graph, is_mirrored, tsm_is_below(graph, frequency, (double)((length + 1) >> 1)));
    half = tsm_select(graph, is_mirrored, tsm_times(graph, half, 2), half);
    return fit_axis(graph, signal_of(graph, fit_axis(graph, half, axis, length)), rank - 1, 1);
}

static void lower_dft(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), given = tsm_onnx_optional_input(node, 2);
    bool is_inverse = tsm_onnx_flag(node, "inverse", false);
    bool is_one_sided = tsm_onnx_flag(node, "onesided", false);
    int64_t named = given ? tsm_read_integer(graph, given, "axis")
                          : tsm_onnx_integer(node, "axis", tsm_onnx_opset(node) < 20 ? 1 : -2);
    int rank = tsm_rank(x), axis = tsm_resolve_axis(graph, "axis", named, rank);
    if (!TSM_REQUIRE(graph, axis < rank - 1, "axis is the last, which holds a number's parts") ||
        !require_signal(graph, x, "input")) {
        return;
    }
    x = tsm_move_axis(graph, x, axis, rank - 2);
    int64_t length = tsm_extent(x, -2);
    if (is_inverse && is_one_sided) {
        x = real_signal_of(graph, x, read_length(graph, node, 1, "dft_length", 2 * (length - 1)));
    } else {
        x = fit_axis(graph, x, rank - 2, read_length(graph, node, 1, "dft_length", length));
        x = is_inverse ? signal_of(graph, x) : spectrum_of(graph, x, is_one_sided);
    }
    tsm_onnx_set_rounded(graph, node, 0, tsm_move_axis(graph, x, rank - 2, axis));
}

static void lower_stft(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value window = tsm_onnx_matching_input(graph, node, 2);
    /* PyTorch's exporters leave out the last axis of a real signal, and ONNX Runtime lets them. */
    if (tsm_rank(x) == 2) x = tsm_unsqueeze(graph, x, tsm_axis_bit(2));
    if (!tsm_require_rank(graph, x, "signal", 3, 3) || !require_signal(graph, x, "signal")) return;
    int64_t samples = tsm_extent(x, 1), step = read_length(graph, node, 1, "frame_step", 1);
    int64_t length = read_length(graph, node, 3, "frame_length", window ? window->count : samples);
    if (window) tsm_require_shape(graph, window, "window", TSM_SHAPE(length));
    if (!TSM_REQUIRE(graph, length <= samples,
                     "a frame of %" PRId64 " is longer than the signal, of %" PRId64, length,
                     samples)) {
        return;
    }
    tsm_value starts = tsm_positions(graph, (samples - length) / step + 1, 0, 2);
    starts = tsm_times(graph, starts, (double)step);
    tsm_value frames = tsm_gather(graph, x, tsm_add(graph, starts, tsm_iota(graph, length)), 1);
    if (window) frames = tsm_multiply(graph, frames, tsm_align(graph, window, 2, 4));
    /* A complex signal has no one-sided spectrum, so the default cannot apply to it. */
    bool is_one_sided = tsm_onnx_flag(node, "onesided", tsm_extent(x, 2) == 1);
    tsm_onnx_set_rounded(graph, node, 0, spectrum_of(graph, frames, is_one_sided));
}

/* Input `index` on the mel scale, but for a constant factor, which cancels. */
static tsm_value read_pitch(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value hertz = tsm_cast(graph, tsm_onnx_scalar_input(graph, node, index), TSM_FLOAT64);
    return tsm_log1p(graph, tsm_over(graph, hertz, 700));
}

/* Triangles between corners that are evenly spaced in pitch, each rounded down to a bin. */
static void lower_mel_weight_matrix(tsm_graph *graph, tsm_onnx_node *node) {
    int64_t bands = read_length(graph, node, 0, "num_mel_bins", 1);
    int64_t length = read_length(graph, node, 1, "dft_length", 1);
    int64_t rate = read_length(graph, node, 2, "sample_rate", 1);
    tsm_value low = read_pitch(graph, node, 3), high = read_pitch(graph, node, 4);
    tsm_value spacing = tsm_over(graph, tsm_subtract(graph, high, low), (double)(bands + 2));
    tsm_value corners = tsm_cast(graph, tsm_iota(graph, bands + 2), TSM_FLOAT64);
    corners = tsm_expm1(graph, tsm_add(graph, tsm_multiply(graph, corners, spacing), low));
    corners = tsm_times(graph, corners, 700 * (double)(length + 1));
    corners = tsm_floor(graph, tsm_over(graph, corners, (double)rate));

    tsm_value bins = tsm_cast(graph, tsm_positions(graph, length / 2 + 1, 0, 2), TSM_FLOAT64);
    tsm_value left = tsm_slice_axis(graph, corners, 0, 0, 1, bands);
    tsm_value peak = tsm_slice_axis(graph, corners, 0, 1, 1, bands);
    tsm_value right = tsm_slice_axis(graph, corners, 0, 2, 1, bands);
    tsm_value foot = tsm_select(graph, tsm_less(graph, bins, peak), left, right);
    tsm_value height = tsm_abs(graph, tsm_subtract(graph, peak, foot));
    tsm_value drop = tsm_divide(graph, tsm_abs(graph, tsm_subtract(graph, bins, peak)), height);
    tsm_value y = tsm_clip(graph, tsm_plus(graph, tsm_negate(graph, drop), 1), 0, 1);
    y = tsm_fill_where(graph, tsm_equal(graph, bins, peak), y, 1);
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "output_datatype", TSM_FLOAT32);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, dtype));
}

const tsm_operator tsm_signal_operators[] = {
    {"DFT", 17, lower_dft, 1, 2, 1, "axis:i inverse:i onesided:i"},
    {"DFT", 20, lower_dft, 1, 3, 1, "inverse:i onesided:i"},
    {"MelWeightMatrix", 17, lower_mel_weight_matrix, 5, 5, 1, "output_datatype:i"},
    {"STFT", 17, lower_stft, 2, 4, 1, "onesided:i"},
    {0},
};
