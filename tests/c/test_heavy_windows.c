/* Convolution, pooling and their gradients against naive loops in float64. */
#include "heavy.h"

static const tsm_sliding_axis missing_axis = {1, 1, 1, 1, 1, 1, 0};

/* Sets the output's extent, with more padding if it would otherwise be empty. */
static tsm_sliding_axis pad_after(tsm_sliding_axis axis, int64_t after) {
    int64_t padded = axis.before + (axis.input - 1) * axis.input_dilation + 1 + after;
    axis.output = tsm_max(padded - (axis.size - 1) * axis.dilation - 1, 0) / axis.stride + 1;
    return axis;
}

static void random_axes(uint64_t *seed, tsm_sliding_axis axes[3]) {
    int64_t spatial = PICK(seed, 1, 2, 2, 3), largest = spatial == 1 ? 40 : spatial == 2 ? 9 : 4;
    for (int i = 0; i < 3; i++) {
        tsm_sliding_axis axis = {.input = random_between(seed, 1, largest)};
        axis.size = random_between(seed, 1, 6 - spatial);
        axis.stride = PICK(seed, 1, 1, 1, 2, 2, 3, 4);
        axis.dilation = PICK(seed, 1, 1, 1, 2, 3, 4);
        axis.input_dilation = PICK(seed, 1, 1, 1, 1, 2, 3, 4, 6);
        axis.before = random_between(seed, -2, 4);
        axes[i] = i < 3 - spatial ? missing_axis : pad_after(axis, random_between(seed, -2, 4));
    }
}

static void square_axes(tsm_sliding_axis axes[3], int64_t height, int64_t width, int64_t size,
                        int64_t stride, int64_t padding) {
    axes[0] = missing_axis;
    axes[1] = pad_after((tsm_sliding_axis){height, 0, size, stride, 1, 1, padding}, padding);
    axes[2] = pad_after((tsm_sliding_axis){width, 0, size, stride, 1, 1, padding}, padding);
}

#define PRODUCT_OF(axes, field) ((axes)[0].field * (axes)[1].field * (axes)[2].field)

/* The input pixel at a tap of an output pixel, or -1. */
static int64_t pixel_seen(const tsm_sliding_axis axes[3], int64_t pixel, int64_t tap) {
    int64_t seen = 0, stride = 1;
    for (int i = 2; i >= 0; i--) {
        tsm_sliding_axis axis = axes[i];
        int64_t at =
            pixel % axis.output * axis.stride + tap % axis.size * axis.dilation - axis.before;
        if (at < 0 || at % axis.input_dilation || at / axis.input_dilation >= axis.input) return -1;
        seen += at / axis.input_dilation * stride;
        stride *= axis.input;
        pixel /= axis.output;
        tap /= axis.size;
    }
    return seen + pixel * stride;
}

/* ---- Convolution ---- */

static void expect_pixel(const tsm_convolution_problem *problem, const operand *x,
                         const operand *weights, int64_t pixel, expectation *sums) {
    const tsm_sliding_axis *axes = problem->axes;
    const int64_t *strides = problem->weight_strides;
    int64_t depth = problem->channels / problem->groups;
    memset(sums, 0, (size_t)problem->features * sizeof *sums);
    for (int64_t tap = 0; tap < PRODUCT_OF(axes, size); tap++) {
        int64_t seen = pixel_seen(axes, pixel, tap), line = tap / axes[2].size;
        int64_t offset = line / axes[1].size * strides[1] + line % axes[1].size * strides[2] +
                         tap % axes[2].size * strides[3];
        for (int64_t feature = 0; seen < 0 && depth == 1 && feature < problem->features;
             feature++) {
            sums[feature].may_be_nan |= !isfinite(element(weights, feature * strides[0] + offset));
        }
        for (int64_t feature = 0; seen >= 0 && feature < problem->features; feature++) {
            int64_t group = feature / (problem->features / problem->groups);
            for (int64_t c = 0; c < depth; c++) {
                add_product(&sums[feature],
                            element(x, seen * problem->channels + group * depth + c),
                            element(weights, feature * strides[0] + offset + c * strides[4]));
            }
        }
    }
}

/* Winograd's rounding errors come from the whole tile, so they are bounded by the largest result,
 * not by each one's own terms. */
static void allow_for_winograd(const tsm_convolution_problem *problem, expectation *expected,
                               int64_t count) {
    for (const tsm_sliding_axis *axis = problem->axes + 1; axis < problem->axes + 3; axis++) {
        if (axis->size != 3 || axis->stride * axis->dilation * axis->input_dilation != 1) return;
    }
    if (problem->dtype != TSM_FLOAT32 || problem->groups > 1 || problem->channels < 8) return;
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        if (isfinite(expected[i].value)) largest = fmax(largest, fabs(expected[i].value));
    }
    for (int64_t i = 0; i < count; i++) {
        expected[i] = (expectation){expected[i].value, largest, 1e-5 / 0x1p-24 - 1};
    }
}

/* As a model keeps a filter, or as the gradient of the input reads that. */
static void put_taps_last(uint64_t *seed, const int64_t extents[5], int64_t strides[5]) {
    bool is_turned = one_in(seed, 2);
    int64_t taps = 1;
    for (int axis = 3; axis > 0; taps *= extents[axis--]) strides[axis] = is_turned ? -taps : taps;
    strides[0] = is_turned ? taps : taps * extents[4];
    strides[4] = is_turned ? taps * extents[0] : taps;
}

/* Chooses the types and the weights' strides. */
static bool check_convolution(uint64_t *seed, tsm_convolution_problem problem) {
    const tsm_sliding_axis *axes = problem.axes;
    problem.weight_dtype = (tsm_dtype)PICK(seed, TSM_FLOAT32, TSM_FLOAT32, TSM_FLOAT32, TSM_FLOAT16,
                                           TSM_BFLOAT16, TSM_FLOAT64);
    problem.dtype = tsm_working_dtype(problem.weight_dtype);
    problem.weights_are_constant = !one_in(seed, 3);
    int64_t extents[] = {problem.features, axes[0].size, axes[1].size, axes[2].size,
                         problem.channels / problem.groups};
    random_strides(seed, 5, extents, problem.weight_strides);
    if (one_in(seed, 3)) put_taps_last(seed, extents, problem.weight_strides);
    operand weights =
        random_operand(seed, problem.weight_dtype, 5, extents, problem.weight_strides);
    operand x = random_array(seed, problem.dtype,
                             problem.batch * PRODUCT_OF(axes, input) * problem.channels);
    if (one_in(seed, 4)) sprinkle_specials(seed, &x);
    if (one_in(seed, 8)) sprinkle_specials(seed, &weights);
    trial test = {.kernel = offsetof(tsm_heavy_kernels, convolution),
                  .problem = &problem,
                  .call = {{x.memory}},
                  .dtype = problem.dtype,
                  .rows = problem.batch * PRODUCT_OF(axes, output),
                  .columns = problem.features};
    offer_for_packing(&test, &weights);
    expectation *expected = allocate(test.rows * test.columns * (int64_t)sizeof *expected);
    for (int64_t pixel = 0; pixel < test.rows; pixel++) {
        expect_pixel(&problem, &x, &weights, pixel, expected + pixel * test.columns);
    }
    allow_for_winograd(&problem, expected, test.rows * test.columns);
    test.expected[0] = expected;
    bool holds = check_trial(&test, seed);
    free(expected);
    free_operand(x);
    free_operand(weights);
    return holds;
}

static bool check_grouped(uint64_t *seed) {
    tsm_convolution_problem problem = {.batch = random_between(seed, 1, 2)};
    problem.groups = PICK(seed, 1, 1, 2, 3);
    problem.channels = problem.groups * PICK(seed, 1, 2, 3, 9);
    problem.features = problem.groups * PICK(seed, 1, 2, 8, 19, 24, 70);
    random_axes(seed, problem.axes);
    return check_convolution(seed, problem);
}

static bool check_depthwise(uint64_t *seed) {
    tsm_convolution_problem problem = {.batch = random_between(seed, 1, 2)};
    problem.groups = problem.channels = problem.features = random_between(seed, 1, 90);
    random_axes(seed, problem.axes);
    return check_convolution(seed, problem);
}

static bool check_depthwise_image(uint64_t *seed) {
    tsm_convolution_problem problem = {.batch = random_between(seed, 1, 2)};
    problem.groups = problem.channels = problem.features = PICK(seed, 3, 16, 40, 72, 272);
    int64_t size = PICK(seed, 3, 5, 7), height = random_between(seed, size, 9);
    int64_t width = random_between(seed, size, 24), stride = PICK(seed, 1, 2);
    square_axes(problem.axes, height, width, size, stride, PICK(seed, 0, size / 2, size));
    return check_convolution(seed, problem);
}

static bool check_long_filter(uint64_t *seed) {
    tsm_convolution_problem problem = {.batch = 1, .groups = PICK(seed, 1, 1, 2)};
    problem.channels = 232 * problem.groups;
    problem.features = PICK(seed, 5, 70) * problem.groups;
    int64_t stride = PICK(seed, 1, 2);
    square_axes(problem.axes, 4, 5, 3, stride, PICK(seed, 0, 1, 3));
    return check_convolution(seed, problem);
}

static bool check_layer(uint64_t *seed) {
    static const struct {
        int64_t batch, height, width, channels, features, groups, size, stride, padding;
    } layers[] = {{1, 45, 38, 3, 20, 1, 7, 2, 3},   {2, 19, 17, 8, 24, 1, 3, 1, 1},
                  {1, 7, 7, 24, 130, 1, 3, 1, 1},   {1, 14, 14, 24, 40, 1, 1, 2, 0},
                  {3, 9, 11, 40, 50, 1, 1, 1, 0},   {1, 30, 28, 72, 72, 72, 5, 1, 2},
                  {1, 3, 700, 16, 16, 16, 3, 2, 1}, {1, 12, 12, 32, 32, 8, 3, 1, 1},
                  {1, 10, 10, 2, 9, 1, 9, 1, 8},    {40, 3, 3, 6, 33, 1, 3, 1, 1}};
    int64_t i = random_between(seed, 1, TSM_COUNT_OF(layers)) - 1;
    tsm_convolution_problem problem = {.batch = layers[i].batch,
                                       .channels = layers[i].channels,
                                       .features = layers[i].features,
                                       .groups = layers[i].groups};
    square_axes(problem.axes, layers[i].height, layers[i].width, layers[i].size, layers[i].stride,
                layers[i].padding);
    return check_convolution(seed, problem);
}

static bool check_3_by_3(uint64_t *seed) {
    static const int64_t layers[][5] = {{1, 37, 30, 32, 32}, {2, 7, 8, 144, 48},
                                        {1, 14, 13, 48, 80}, {1, 4, 260, 32, 32},
                                        {5, 8, 11, 40, 24},  {1, 8, 8, 512, 32}};
    const int64_t *layer = layers[random_between(seed, 1, TSM_COUNT_OF(layers)) - 1];
    tsm_convolution_problem problem = {
        .batch = layer[0], .channels = layer[3], .features = layer[4], .groups = 1};
    square_axes(problem.axes, layer[1], layer[2], 3, 1, PICK(seed, 1, 1, 1, 0, 3, -1));
    return check_convolution(seed, problem);
}

/* ---- Pooling ---- */

static expectation expect_window(const tsm_pool_problem *problem, const operand *x, int64_t index) {
    expectation total = {.value = problem->is_maximum ? -INFINITY : 0};
    for (int64_t tap = 0; tap < PRODUCT_OF(problem->axes, size); tap++) {
        int64_t seen = pixel_seen(problem->axes, index / problem->channels, tap);
        if (seen < 0) continue;
        double value = element(x, seen * problem->channels + index % problem->channels);
        if (!problem->is_maximum) {
            add_product(&total, value, 1);
        } else if (isnan(value) || value > total.value) {
            total.value = value;
        }
    }
    return total;
}

static bool check_pool(uint64_t *seed) {
    tsm_pool_problem problem = {.dtype = one_in(seed, 3) ? TSM_FLOAT64 : TSM_FLOAT32};
    problem.is_maximum = one_in(seed, 2);
    problem.batch = random_between(seed, 1, 2);
    problem.channels = random_between(seed, 1, 80);
    random_axes(seed, problem.axes);
    if (one_in(seed, 30)) square_axes(problem.axes, 60, 50, 3, 2, 1);
    if (one_in(seed, 30)) square_axes(problem.axes, 7, 7, 7, 1, 0);
    int64_t pixels = problem.batch * PRODUCT_OF(problem.axes, input);
    operand x = random_array(seed, problem.dtype, pixels * problem.channels);
    if (one_in(seed, 2)) sprinkle_specials(seed, &x);
    trial test = {.kernel = offsetof(tsm_heavy_kernels, pool),
                  .problem = &problem,
                  .call = {{x.memory}},
                  .dtype = problem.dtype,
                  .rows = problem.batch * PRODUCT_OF(problem.axes, output),
                  .columns = problem.channels};
    expectation *expected = allocate(test.rows * test.columns * (int64_t)sizeof *expected);
    for (int64_t i = 0; i < test.rows * test.columns; i++) {
        expected[i] = expect_window(&problem, &x, i);
    }
    test.expected[0] = expected;
    bool holds = check_trial(&test, seed);
    free(expected);
    free_operand(x);
    return holds;
}

/* ---- Relays ---- */

/* Gives the problem constant weights, which the caller frees. */
static operand describe_stage(uint64_t *seed, tsm_convolution_problem *problem, trial *test) {
    const tsm_sliding_axis *axes = problem->axes;
    int64_t extents[] = {problem->features, axes[0].size, axes[1].size, axes[2].size,
                         problem->channels / problem->groups};
    problem->weight_dtype = problem->dtype;
    problem->weights_are_constant = true;
    random_strides(seed, 5, extents, problem->weight_strides);
    operand weights = random_operand(seed, problem->dtype, 5, extents, problem->weight_strides);
    *test =
        (trial){offsetof(tsm_heavy_kernels, convolution), problem, .dtype = problem->dtype,
                .rows = problem->batch * PRODUCT_OF(axes, output), .columns = problem->features};
    offer_for_packing(test, &weights);
    return weights;
}

/* Whether the relay, if it agrees to run, gives the bits that its stages give apart. */
static bool relays_alike(const tsm_heavy_kernels *build, tsm_relay relay, trial stages[2],
                         const tsm_machine *machine) {
    tsm_call calls[2];
    outcome apart[2];
    for (int i = 0; i < 2; i++) {
        if (i > 0) stages[i].call.operands[0] = apart[0].results[0];
        apart[i] = run_trial(build, &stages[i], machine, false);
        calls[i] = stages[i].call;
        const tsm_packing *packing = &apart[i].packing;
        calls[i].operands[1] = packing->bytes ? pack_weights(build, &stages[i], packing) : NULL;
    }
    tsm_work work = {0};
    bool holds = true;
    if (build->prepare_relay(&relay, machine, &work)) {
        tsm_dtype dtype = stages[1].dtype;
        int64_t count = stages[1].rows * stages[1].columns;
        void *result = calls[1].results[0] = allocate(count * (int64_t)tsm_dtype_size(dtype));
        void *scratch = allocate(work.scratch_bytes);
        for (int64_t task = work.tasks - 1; task >= 0; task--) {
            build->run_relay(&relay, &calls[0], &calls[1], scratch, task);
        }
        holds = CHECK(have_same_bits(dtype, result, apart[1].results[0], count));
        free(scratch);
        free(result);
    }
    for (int i = 0; i < 2; i++) {
        free((void *)calls[i].operands[1]);
        free(apart[i].results[0]);
    }
    return holds;
}

static bool check_relay(uint64_t *seed) {
    tsm_dtype dtype = one_in(seed, 5) ? TSM_FLOAT64 : TSM_FLOAT32;
    int64_t batch = PICK(seed, 1, 1, 1, 2), features = PICK(seed, 2, 16, 19, 80);
    tsm_convolution_problem first = {dtype, .batch = batch, .channels = PICK(seed, 1, 3),
                                     .features = features, .groups = 1};
    tsm_convolution_problem second = {dtype, .batch = batch, .channels = features,
                                      .features = features, .groups = features};
    bool is_usual = one_in(seed, 2);
    random_axes(seed, first.axes);
    if (is_usual) square_axes(first.axes, PICK(seed, 1, 9), PICK(seed, 12, 61), 1, 1, 0);
    random_axes(seed, second.axes);
    for (int i = 0; i < 3; i++) {
        tsm_sliding_axis *axis = &second.axes[i];
        if (is_usual) *axis = (tsm_sliding_axis){0, 0, PICK(seed, 3, 5), PICK(seed, 1, 2), 1, 1, 1};
        axis->input = first.axes[i].output;
        *axis = is_usual && axis->input == 1 ? missing_axis : pad_after(*axis, PICK(seed, 0, 1, 6));
    }
    trial stages[2];
    operand x = random_array(seed, dtype, batch * PRODUCT_OF(first.axes, input) * first.channels);
    operand weights = describe_stage(seed, &first, &stages[0]);
    operand filters = describe_stage(seed, &second, &stages[1]);
    stages[0].call.operands[0] = x.memory;
    tsm_relay relay = {&first, &second};
    tsm_pool_problem pool = {dtype, one_in(seed, 2), batch, features};
    if (one_in(seed, 3)) {
        memcpy(pool.axes, second.axes, sizeof pool.axes);
        stages[1].kernel = offsetof(tsm_heavy_kernels, pool);
        stages[1].problem = &pool;
        relay = (tsm_relay){&first, .pool = &pool};
    }
    tsm_machine machine = {(int)PICK(seed, 1, 2, 64), 1 << 10, PICK(seed, 2, 16, 128) << 10};
    const tsm_heavy_kernels *builds[4];
    bool holds = true;
    for (int i = 0, count = list_builds(builds); i < count; i++) {
        holds &= relays_alike(builds[i], relay, stages, &machine);
    }
    free_operand(x);
    free_operand(weights);
    free_operand(filters);
    return holds;
}

/* ---- Gradients ---- */

static expectation *expect_filter_gradient(const tsm_filter_gradient_problem *problem,
                                           const operand *x, const operand *dy) {
    int64_t taps = PRODUCT_OF(problem->axes, size), pixels = PRODUCT_OF(problem->axes, output);
    int64_t depth = problem->channels / problem->groups, features = problem->features;
    expectation *sums = calloc((size_t)(problem->parts * features * depth * taps), sizeof *sums);
    REQUIRE(sums);
    for (int64_t pixel = 0, part = 0; pixel < problem->batch * pixels; pixel++) {
        part += pixel == (part + 1) * problem->batch / problem->parts * pixels;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t seen = pixel_seen(problem->axes, pixel, tap);
            for (int64_t feature = 0; seen >= 0 && feature < features; feature++) {
                int64_t first = feature / (features / problem->groups) * depth;
                for (int64_t c = 0; c < depth; c++) {
                    add_product(&sums[((part * features + feature) * depth + c) * taps + tap],
                                element(x, seen * problem->channels + first + c),
                                element(dy, pixel * features + feature));
                }
            }
        }
    }
    return sums;
}

static bool check_filter_gradient(uint64_t *seed, tsm_filter_gradient_problem problem) {
    const tsm_sliding_axis *axes = problem.axes;
    problem.dtype = one_in(seed, 4) ? TSM_FLOAT64 : TSM_FLOAT32;
    problem.parts = random_between(seed, 1, problem.batch);
    operand x = random_array(seed, problem.dtype,
                             problem.batch * PRODUCT_OF(axes, input) * problem.channels);
    operand dy = random_array(seed, problem.dtype,
                              problem.batch * PRODUCT_OF(axes, output) * problem.features);
    if (one_in(seed, 6)) sprinkle_specials(seed, &x);
    if (one_in(seed, 6)) sprinkle_specials(seed, &dy);
    trial test = {.kernel = offsetof(tsm_heavy_kernels, filter_gradient),
                  .problem = &problem,
                  .call = {{x.memory, dy.memory}},
                  .dtype = problem.dtype,
                  .rows = problem.parts * problem.features,
                  .columns = problem.channels / problem.groups * PRODUCT_OF(axes, size)};
    expectation *expected = expect_filter_gradient(&problem, &x, &dy);
    tsm_convolution_problem forward = {problem.dtype, .channels = problem.channels,
                                       .groups = problem.groups,
                                       .axes = {axes[0], axes[1], axes[2]}};
    allow_for_winograd(&forward, expected, test.rows * test.columns);
    test.expected[0] = expected;
    bool holds = check_trial(&test, seed);
    free(expected);
    free_operand(x);
    free_operand(dy);
    return holds;
}

static bool check_any_filter(uint64_t *seed) {
    tsm_filter_gradient_problem problem = {.batch = random_between(seed, 1, 3)};
    problem.groups = PICK(seed, 1, 1, 2, 3);
    problem.channels = problem.groups * PICK(seed, 1, 2, 3, 9);
    problem.features = problem.groups * PICK(seed, 1, 2, 8, 19, 24, 70);
    if (one_in(seed, 3)) {
        problem.groups = problem.channels = problem.features = random_between(seed, 1, 90);
    }
    random_axes(seed, problem.axes);
    return check_filter_gradient(seed, problem);
}

static bool check_large_filter(uint64_t *seed) {
    /* Batch, height, width, channels, features, size and stride. */
    static const int64_t layers[][7] = {{1, 37, 30, 32, 32, 3, 1}, {3, 7, 8, 144, 32, 3, 1},
                                        {2, 12, 7, 32, 144, 3, 1}, {2, 45, 38, 3, 20, 7, 2},
                                        {1, 3, 700, 5, 7, 2, 1},   {2, 5, 5, 300, 9, 1, 2}};
    const int64_t *layer = layers[random_between(seed, 1, TSM_COUNT_OF(layers)) - 1];
    tsm_filter_gradient_problem problem = {
        .batch = layer[0], .channels = layer[3], .features = layer[4], .groups = 1};
    square_axes(problem.axes, layer[1], layer[2], layer[5], layer[6], PICK(seed, 1, 1, 0, 3, -1));
    return check_filter_gradient(seed, problem);
}

/* The element that is the first maximum of a window, or -1. */
static int64_t find_winner(const tsm_unpool_problem *problem, const operand *x, int64_t index) {
    int64_t winner = -1;
    for (int64_t tap = 0; tap < PRODUCT_OF(problem->axes, size); tap++) {
        int64_t seen = pixel_seen(problem->axes, index / problem->channels, tap);
        if (seen < 0 || (winner >= 0 && isnan(element(x, winner)))) continue;
        seen = seen * problem->channels + index % problem->channels;
        if (winner < 0 || !(element(x, seen) <= element(x, winner))) winner = seen;
    }
    return winner;
}

static bool check_unpool(uint64_t *seed) {
    tsm_unpool_problem problem = {.dtype = one_in(seed, 3) ? TSM_FLOAT64 : TSM_FLOAT32};
    problem.batch = random_between(seed, 1, 3);
    problem.channels = random_between(seed, 1, 40);
    random_axes(seed, problem.axes);
    for (int i = 0; i < 3; i++) problem.axes[i].input_dilation = 1;
    if (one_in(seed, 20)) square_axes(problem.axes, 60, 30, 3, 2, 1);
    int64_t pixels = problem.batch * PRODUCT_OF(problem.axes, input);
    operand x = random_array(seed, problem.dtype, pixels * problem.channels);
    operand dy = random_array(seed, problem.dtype,
                              problem.batch * PRODUCT_OF(problem.axes, output) * problem.channels);
    for (int64_t i = 0; i < x.count; i++) set_element(&x, i, round(3 * x.values[i])); /* Ties. */
    if (one_in(seed, 2)) sprinkle_specials(seed, &x);
    if (one_in(seed, 4)) sprinkle_specials(seed, &dy);
    expectation *expected = calloc((size_t)x.count, sizeof *expected);
    REQUIRE(expected);
    for (int64_t i = 0; i < dy.count; i++) {
        int64_t winner = find_winner(&problem, &x, i);
        if (winner >= 0) add_product(&expected[winner], element(&dy, i), 1);
    }
    trial test = {.kernel = offsetof(tsm_heavy_kernels, unpool),
                  .problem = &problem,
                  .call = {{x.memory, dy.memory}},
                  .dtype = problem.dtype,
                  .rows = pixels,
                  .columns = problem.channels,
                  .expected = {expected}};
    bool holds = check_trial(&test, seed);
    free(expected);
    free_operand(x);
    free_operand(dy);
    return holds;
}

static void dense_and_grouped_convolutions(void) { sweep(check_grouped, 400); }
static void depthwise_convolutions(void) { sweep(check_depthwise, 300); }
static void layers_that_need_several_tasks(void) { sweep(check_layer, 50); }
static void layers_that_suit_winograd(void) { sweep(check_3_by_3, 36); }
static void depthwise_convolutions_of_images(void) { sweep(check_depthwise_image, 60); }
static void filters_that_go_tap_by_tap(void) { sweep(check_long_filter, 12); }
static void pools(void) { sweep(check_pool, 300); }
static void relays(void) { sweep(check_relay, 150); }
static void gradients_of_any_filter(void) { sweep(check_any_filter, 400); }
static void gradients_of_filters_in_blocks(void) { sweep(check_large_filter, 24); }
static void gradients_of_maximum_pools(void) { sweep(check_unpool, 200); }

int main(void) {
    RUN(dense_and_grouped_convolutions);
    RUN(depthwise_convolutions);
    RUN(layers_that_need_several_tasks);
    RUN(layers_that_suit_winograd);
    RUN(depthwise_convolutions_of_images);
    RUN(filters_that_go_tap_by_tap);
    RUN(pools);
    RUN(relays);
    RUN(gradients_of_any_filter);
    RUN(gradients_of_filters_in_blocks);
    RUN(gradients_of_maximum_pools);
    return finish();
}
