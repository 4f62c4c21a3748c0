/* The arguments that steps are given to cuBLAS and cuDNN with. Each call is worked out here as its
 * manual defines it, and compared with the scalar evaluator on the same graph. Elements are small
 * integers, so every sum is exact. */
#include "check.h"
#include "gpu/cuda/mapping.h"
#include "gpu/routine.h"
#include "graph/build.h"
#include "graph/evaluate.h"

static tsm_arena arena;
static uint64_t seed = 1;

static int64_t between(int64_t low, int64_t high) { return random_between(&seed, low, high); }
static float *floats(int64_t count) { return TSM_NEW(&arena, float, count); }

static tsm_graph *new_graph(void) {
    tsm_arena_release(&arena);
    tsm_graph *graph = tsm_graph_create(&arena);
    REQUIRE(graph);
    return graph;
}

/* ---- Steps on views ---- */

/* A view of a new input. Its axes are shuffled, and some are cropped, spaced, reversed or repeated.
 */
static tsm_value random_view(tsm_graph *graph, const tsm_shape *shape) {
    int rank = shape->rank;
    tsm_permutation order = {0};
    for (int i = 0; i < rank; i++) {
        int other = between(0, 1) ? i : (int)between(0, i);
        order.source[i] = order.source[other];
        order.source[other] = (uint8_t)i;
    }
    tsm_shape stored = *shape, sliced = *shape;
    tsm_section section = {0};
    for (int i = 0; i < rank; i++) {
        int64_t kind = between(0, 15), margin = kind < 3 ? kind + 1 : 0;
        if (kind == 3) sliced.extents[i] = 1;
        section.step[i] = kind == 4 ? 2 : kind == 5 ? -1 : 1;
        section.start[i] = kind == 5 ? sliced.extents[i] - 1 : margin / 2;
        stored.extents[order.source[i]] = sliced.extents[i] * llabs(section.step[i]) + margin;
    }
    tsm_value x = tsm_transpose(graph, tsm_input(graph, TSM_FLOAT32, &stored), order);
    return tsm_broadcast(graph, tsm_slice(graph, x, &section, &sliced), shape);
}

typedef struct {
    const tsm_step *step;
    const float *operands[2]; /* NULL unless both are read where the inputs lie. */
    float *expected, *actual;
} trial;

static trial plan(tsm_graph *graph, tsm_value y) {
    tsm_add_output(graph, y);
    if (tsm_failed(graph)) fprintf(stderr, "%s\n", graph->error.message);
    REQUIRE(!tsm_failed(graph));
    const void *inputs[2];
    for (int i = 0; i < 2; i++) {
        float *elements = floats(graph->inputs.items[i]->count);
        for (int64_t j = 0; j < graph->inputs.items[i]->count; j++) elements[j] = between(-9, 9);
        inputs[i] = elements;
    }
    trial t = {.expected = floats(y->count), .actual = floats(y->count)};
    REQUIRE(tsm_evaluate_graph(graph, inputs, (void *[]){t.expected}, NULL, NULL) == TSM_OK);
    const tsm_plan *made = tsm_plan_graph(&arena, graph, (tsm_plan_options){.fuse = true});
    REQUIRE(made);
    t.step = &made->steps.items[0];
    for (int i = 0; t.step->kernel && i < 2; i++) {
        const tsm_access *access = &t.step->operands[i];
        t.operands[i] = (const float *)inputs[access->buffer->place] + access->offset;
    }
    return t;
}

static bool agrees(const trial *t) {
    for (int64_t i = 0; i < t->step->kernel->count; i++) {
        if (t->actual[i] != t->expected[i]) return false;
    }
    return true;
}

/* ---- cuBLAS ---- */

static float element_of(const float *matrices, tsm_gemm_matrix m, int batch, int row, int column) {
    const float *matrix = matrices + batch * m.batch_stride;
    return m.is_transposed ? matrix[column + row * m.leading] : matrix[row + column * m.leading];
}

static void gemm_strided_batched(const tsm_gemm *g, const float *a, const float *b, float *c) {
    CHECK(g->a.leading >= (g->a.is_transposed ? g->k : g->m));
    CHECK(g->b.leading >= (g->b.is_transposed ? g->n : g->k));
    CHECK(g->c.leading >= g->m && !g->c.is_transposed);
    for (int batch = 0; batch < g->batch; batch++) {
        for (int i = 0; i < g->m * g->n; i++) {
            int row = i % g->m, column = i / g->m;
            float sum = 0;
            for (int k = 0; k < g->k; k++) {
                sum += element_of(a, g->a, batch, row, k) * element_of(b, g->b, batch, k, column);
            }
            c[batch * g->c.batch_stride + row + column * g->c.leading] = sum;
        }
    }
}

static bool try_gemm(const trial *t, tsm_gemm *g) {
    if (!t->operands[0] || !tsm_map_gemm(g, t->step)) return false;
    for (int call = 0; call < g->calls; call++) {
        gemm_strided_batched(g, t->operands[1] + call * g->a.call_stride,
                             t->operands[0] + call * g->b.call_stride,
                             t->actual + call * g->c.call_stride);
    }
    CHECK(agrees(t));
    return true;
}

static void products_of_views_are_gemms(void) {
    int taken[2][2] = {0}, repeated = 0;
    for (int round = 0; round < 12000; round++) {
        tsm_graph *graph = new_graph();
        tsm_shape left = {(int)between(2, 5)};
        for (int i = 0; i < left.rank; i++) left.extents[i] = between(1, 4);
        tsm_shape right = left;
        right.extents[left.rank - 2] = left.extents[left.rank - 1];
        right.extents[left.rank - 1] = between(1, 4);
        tsm_value a = random_view(graph, &left), b = random_view(graph, &right);
        trial t = plan(graph, tsm_matmul(graph, a, b));
        tsm_gemm gemm;
        if (!try_gemm(&t, &gemm)) continue;
        taken[gemm.a.is_transposed][gemm.b.is_transposed]++;
        repeated += gemm.calls > 1;
    }
    CHECK(taken[0][0] > 20 && taken[0][1] > 20 && taken[1][0] > 20 && taken[1][1] > 20);
    CHECK(repeated > 20);
}

/* ---- cuDNN ---- */

static void repack(float *to, const float *from, const tsm_repack *r) {
    int64_t count = 1;
    for (int axis = 0; axis < TSM_REPACK_RANK; axis++) count *= r->extents[axis];
    for (int64_t i = 0; i < count; i++) {
        int64_t source = r->offset, rest = i;
        for (int axis = TSM_REPACK_RANK - 1; axis >= 0; rest /= r->extents[axis--]) {
            source += rest % r->extents[axis] * r->strides[axis];
        }
        to[i] = from[source];
    }
}

static int count_of(const int *extents) {
    return extents[0] * extents[1] * extents[2] * extents[3];
}

static int channels_last(const int *extents, int n, int c, int h, int w) {
    return ((n * extents[2] + h) * extents[3] + w) * extents[1] + c;
}

/* y[n, k, p, q] is the sum of x[n, c, p * stride + r * dilation - padding, ...] * w[k, c, r, s]
 * over the channels of k's group and the taps. The backward calls give that sum's derivatives. */
static void correlate(const tsm_correlation *c, const float *first, const float *second,
                      float *to) {
    for (int i = 0; i < 2; i++) {
        int window = (c->w[2 + i] - 1) * c->dilation[i] + 1;
        CHECK(c->y[2 + i] == 1 + (c->x[2 + i] + 2 * c->padding[i] - window) / c->stride[i]);
    }
    CHECK(c->x[0] == c->y[0] && c->x[1] == c->w[1] * c->groups && c->y[1] == c->w[0]);
    int terms = count_of(c->w) / c->w[0];
    for (int i = 0; i < count_of(c->y) * terms; i++) {
        int y = i / terms, pixel = y / c->y[1], tap = i % terms / c->w[1];
        int n = pixel / (c->y[2] * c->y[3]), k = y % c->y[1], channel = i % c->w[1];
        int r = tap / c->w[3], s = tap % c->w[3];
        int h = pixel / c->y[3] % c->y[2] * c->stride[0] + r * c->dilation[0] - c->padding[0];
        int v = pixel % c->y[3] * c->stride[1] + s * c->dilation[1] - c->padding[1];
        if (h < 0 || h >= c->x[2] || v < 0 || v >= c->x[3]) continue;
        int x = channels_last(c->x, n, k / (c->w[0] / c->groups) * c->w[1] + channel, h, v);
        int w = channels_last(c->w, k, channel, r, s);
        if (c->direction == TSM_FORWARD) to[y] += first[x] * second[w];
        if (c->direction == TSM_BACKWARD_DATA) to[x] += first[y] * second[w];
        if (c->direction == TSM_BACKWARD_FILTER) to[w] += first[x] * second[y];
    }
}

static bool try_correlation(const trial *t, tsm_correlation *c) {
    if (!t->operands[0] || !tsm_map_correlation(c, t->step)) return false;
    float *filter = floats(count_of(c->w));
    if (!c->repacks) {
        correlate(c, t->operands[0], t->operands[1], t->actual);
    } else if (c->direction == TSM_BACKWARD_FILTER) {
        correlate(c, t->operands[0], t->operands[1], filter);
        repack(t->actual, filter, &c->repack);
    } else {
        repack(filter, t->operands[1], &c->repack);
        correlate(c, t->operands[0], filter, t->actual);
    }
    CHECK(agrees(t));
    return true;
}

/* Sets the shapes of the images, the weights and the result. False if the result would be empty. */
static bool random_window(tsm_window *window, tsm_shape *x, tsm_shape *w, tsm_shape *y) {
    int spatial = (int)between(1, 2), rank = spatial + 2, kind = (int)between(0, 7);
    *window = tsm_unit_window(spatial);
    window->groups = between(1, 2);
    *x = *w = *y = (tsm_shape){rank, {between(1, 2)}};
    w->extents[0] = y->extents[rank - 1] = window->groups * between(1, 3);
    w->extents[rank - 1] = between(1, 3);
    x->extents[rank - 1] = window->groups * w->extents[rank - 1];
    for (int i = 1; i <= spatial; i++) {
        tsm_window_axis *axis = &window->axes[i - 1];
        if (kind > 0) {
            *axis = (tsm_window_axis){between(1, 3), kind < 5 ? between(1, 3) : 1, between(1, 2),
                                      kind > 3 ? between(1, 3) : 1, between(-1, 3)};
            axis->after = axis->before + (between(0, 1) ? 0 : between(-1, 2));
        }
        x->extents[i] = between(1, 6);
        w->extents[i] = axis->size;
        int64_t room = (x->extents[i] - 1) * axis->input_dilation + axis->before + axis->after -
                       (axis->size - 1) * axis->dilation;
        if (room < 0) return false;
        y->extents[i] = room / axis->stride + 1;
    }
    return true;
}

static void windows_are_correlations(void) {
    int taken[3][2] = {0}, gemms = 0;
    for (int round = 0; round < 12000; round++) {
        tsm_window window;
        tsm_shape images, weights, results;
        if (!random_window(&window, &images, &weights, &results)) continue;
        tsm_graph *graph = new_graph();
        tsm_value x = tsm_input(graph, TSM_FLOAT32, &images), y;
        if (round % 4) {
            y = tsm_convolution(graph, x, random_view(graph, &weights), &window);
        } else {
            y = tsm_filter_gradient(graph, x, tsm_input(graph, TSM_FLOAT32, &results), &window);
            y = tsm_unmoved(y);
        }
        trial t = plan(graph, y);
        tsm_gemm gemm;
        tsm_correlation correlation;
        if (try_correlation(&t, &correlation)) taken[correlation.direction][correlation.repacks]++;
        gemms += try_gemm(&t, &gemm);
    }
    for (int i = 0; i < 3; i++) CHECK(taken[i][true] > 20);
    CHECK(taken[TSM_FORWARD][false] > 20 && taken[TSM_BACKWARD_FILTER][false] > 20 && gemms > 20);
}

/* ---- What is left to our own kernels ---- */

static const tsm_step *step_of(tsm_graph *graph, tsm_value y) {
    tsm_add_output(graph, y);
    REQUIRE(!tsm_failed(graph));
    const tsm_plan *made = tsm_plan_graph(&arena, graph, (tsm_plan_options){.fuse = true});
    for (int i = 0; made && i < made->steps.count; i++) {
        if (made->steps.items[i].kernel) return &made->steps.items[i];
    }
    abort();
}

static bool takes_product(tsm_dtype dtype, int64_t rows) {
    tsm_graph *graph = new_graph();
    tsm_value a = tsm_input(graph, dtype, TSM_SHAPE(rows, 8));
    tsm_value b = tsm_input(graph, dtype, TSM_SHAPE(8, 8));
    return tsm_map_gemm(&(tsm_gemm){0}, step_of(graph, tsm_matmul(graph, a, b)));
}

static bool takes_convolution(tsm_dtype dtype, int64_t batch, int64_t start) {
    tsm_graph *graph = new_graph();
    tsm_value x = tsm_input(graph, dtype, TSM_SHAPE(batch + start, 5, 5, 3));
    tsm_value weights = tsm_input(graph, dtype, TSM_SHAPE(4, 3, 3, 3));
    tsm_window window = tsm_unit_window(2);
    x = tsm_slice_axis(graph, x, 0, start, 1, batch);
    const tsm_step *step = step_of(graph, tsm_convolution(graph, x, weights, &window));
    return tsm_map_correlation(&(tsm_correlation){0}, step);
}

static void other_types_sizes_and_alignments_are_declined(void) {
    CHECK(takes_product(TSM_FLOAT32, 8) && takes_product(TSM_FLOAT64, 8));
    CHECK(!takes_product(TSM_FLOAT16, 8) && !takes_product(TSM_INT32, 8));
    CHECK(!takes_product(TSM_FLOAT32, 1 << 28));
    CHECK(takes_convolution(TSM_FLOAT32, 2, 4) && !takes_convolution(TSM_FLOAT32, 2, 1));
    CHECK(!takes_convolution(TSM_FLOAT16, 2, 0) && !takes_convolution(TSM_FLOAT64, 2, 0));
    CHECK(!takes_convolution(TSM_FLOAT32, 1 << 25, 0));
}

/* ---- The kernel that repacks, on each kind of device that is here ---- */

#ifndef WITHOUT_DEVICES /* The vendors' libraries do not pass the sanitizers. */
static void check_repacking(tsm_gpu *gpu) {
    enum { STORED = 1000, COUNT = 2 * 3 * 4 * 5 * 3, SPARE = 200, SKIPPED = 64 };
    tsm_repack r = {3 * 40 + 4 * 7, {2, 3, 4, 5, 3}, {500, 1, -40, -7, 100}};
    float *from = floats(STORED), *expected = floats(COUNT + SPARE),
          *actual = floats(COUNT + SPARE);
    for (int i = 0; i < STORED; i++) from[i] = (float)i + 1;
    int64_t to_offset = 0, from_offset = SKIPPED * sizeof(float);
    int64_t bytes = (COUNT + SPARE) * sizeof(float);
    repack(expected, from + SKIPPED, &r);
    tsm_gpu_block source, target;
    tsm_gpu_routine *routine;
    REQUIRE(!tsm_gpu_store(gpu, from, STORED * sizeof(float), "", &source, NULL) &&
            !tsm_gpu_store(gpu, actual, bytes, "", &target, NULL));
    tsm_gpu_source kernel = {"gpu/kernels/repack.cl", "repack"};
    REQUIRE(!tsm_gpu_intern(gpu, kernel, &routine, NULL) &&
            !tsm_gpu_compile(gpu, &routine, 1, NULL));
    tsm_gpu_argument arguments[] = {{target.buffer},
                                    {NULL, &to_offset, 8},
                                    {source.buffer},
                                    {NULL, &from_offset, 8},
                                    {NULL, &r, sizeof r}};
    tsm_gpu_grid grid = {tsm_divide_up(COUNT, TSM_REPACK_GROUP), TSM_REPACK_GROUP};
    CHECK(!gpu->driver->launch(gpu->context, routine->kernel, grid, arguments, 5, NULL));
    CHECK(!tsm_gpu_download(gpu, actual, (tsm_gpu_address){target.buffer}, bytes, NULL));
    CHECK(memcmp(actual, expected, (size_t)bytes) == 0);
    tsm_gpu_release(gpu, &source);
    tsm_gpu_release(gpu, &target);
}

static void the_kernel_repacks_likewise(void) {
    const char *names[] = {"opencl", "cuda"};
    for (int i = 0; i < TSM_COUNT_OF(names); i++) {
        tsm_gpu *gpu;
        tsm_error error;
        if (tsm_gpu_open(names[i], &gpu, &error) == TSM_OK) {
            check_repacking(gpu);
        } else {
            fprintf(stderr, "Skipped: %s\n", error.message);
        }
    }
}
#endif

int main(void) {
    RUN(products_of_views_are_gemms);
    RUN(windows_are_correlations);
    RUN(other_types_sizes_and_alignments_are_declined);
#ifndef WITHOUT_DEVICES
    RUN(the_kernel_repacks_likewise);
#endif
    tsm_arena_release(&arena);
    return finish();
}
