/* The heavy kernels: matmul, convolution, pooling, their gradients, attention and sorting. They are
 * freestanding (no allocation, no threads, no global state, nothing of libc but memcpy and memset),
 * so exported C carries them as they are.
 *
 * Each is described by a problem, which holds sizes and strides and no pointer. `prepare` chooses
 * the blocking, keeps it in the problem, and says what the kernel needs. `run` then does one task.
 * Tasks may run in any order and at once. How the work is cut into tasks may depend on the machine,
 * but the bits of the result depend only on the problem and the instruction set. A task takes up to
 * 24 KiB of stack.
 *
 * Strides count elements, and may be zero or negative. No extent is zero. Results are dense and
 * overlap no operand. Operands are aligned only to their element, and nothing outside them is read.
 */
#ifndef TSM_KERNELS_HEAVY_H
#define TSM_KERNELS_HEAVY_H

#include "base/common.h"
#include "tensmith.h"

typedef struct {
    int threads;
    int64_t level1_bytes, level2_bytes; /* One core's data caches. */
    /* These two change no result. */
    bool widens_slowly; /* From 16-bit floats. */
    bool has_vnni;      /* For vectors of these kernels' width. */
} tsm_machine;

/* How operand 1 is rearranged for a kernel. The session compares these as bytes to share packed
 * weights between plans, so one has no padding and depends on the weights alone, and on whether
 * there are enough pixels for Winograd's method: never on the machine. Fields after `tasks` are the
 * kernels' own. */
typedef struct {
    int64_t bytes; /* 0 if the kernel reads the operand as it is. */
    int64_t tasks;
    int64_t element_bytes, panel_columns, matrix_bytes;
    int64_t is_paired; /* An element is two bytes that follow each other along the last row axis. */
    int64_t keeps_taps_together; /* The last row axis changes slowest, and not fastest. */
    int64_t columns, column_stride;
    int64_t rows[4], row_strides[4]; /* A matrix's rows are these axes, flattened. */
    int64_t batch_rank, batch[TSM_MAX_RANK], batch_strides[TSM_MAX_RANK];
} tsm_packing;

/* An extent cut into pieces that are as equal as they can be while each starts at a whole unit. */
typedef struct {
    int64_t extent, unit, pieces;
} tsm_cut;

static inline int64_t tsm_piece_start(tsm_cut cut, int64_t index) {
    return tsm_divide_up(cut.extent, cut.unit) * index / cut.pieces * cut.unit;
}

/* Which packed weights a task reads first: `bytes` of them, at the start of its piece of columns.
 * So many tasks in a row have the same piece. All is zero if a kernel does not say. */
typedef struct {
    tsm_cut columns;
    int64_t tasks_in_a_row, column_bytes, bytes;
} tsm_opening;

typedef struct {
    int64_t tasks;
    int64_t scratch_bytes; /* For each thread. */
    tsm_packing packing;
    tsm_opening opening;
    bool can_finish;
} tsm_work;

/* Memory to fetch ahead of its use. The address need not be valid. */
typedef struct {
    uintptr_t address;
    int64_t bytes;
} tsm_upcoming;

/* A finished block of the result, which is seen as a matrix whose columns are its last axis. */
typedef struct {
    int64_t row, rows, column, columns;
} tsm_result_block;

/* What most layers do to a float32 product: (sum + bias) + addend, kept between two bounds. Done
 * as the sums are stored, it spares a consumer's pass over them, and gives the same bits. */
typedef struct {
    const float *bias;   /* One for each column. If it is NULL, nothing is done. */
    const float *addend; /* NULL, or laid out as the result is. */
    float low, high;
} tsm_finish;

#define TSM_MAX_KERNEL_OPERANDS 7

typedef struct {
    const void *operands[TSM_MAX_KERNEL_OPERANDS]; /* Each at its element [0, ..., 0]. */
    void *results[3];
    void *scratch; /* Aligned to TSM_ALIGNMENT. */
    /* If not NULL, called once for each block, while it is in cache. It may overwrite the block. A
     * call costs about as much as 1000 multiply-adds a fused operation, plus 100 for each row, so
     * blocks should be wide and hold thousands of elements. Only products, pools and unpool call
     * it. */
    void (*consume)(void *context, tsm_result_block block);
    void *context;
    /* The opening of the task that this thread is likely to do next, in this kernel or another. */
    tsm_upcoming afterwards;
    tsm_finish finish; /* Only if the work says that it can. */
} tsm_call;

/* How a matmul is done. Here and below, `plan` is written by `prepare`, for `run` alone. */
typedef struct {
    int method, batch_rank;
    bool is_swapped, shares_columns, has_vnni, widens, narrows;
    int64_t a_row_stride, a_column_stride, b_row_stride, b_column_stride;
    int64_t row_block, depth_block, panel_columns, matrix_bytes, a_scratch_bytes;
    tsm_cut matrices, rows, columns;
} tsm_matmul_plan;

/* result[batch..., m, n] = a[batch..., m, k] . b[batch..., k, n]. Integers wrap.
 *
 * Beside int32, `b` may be int8. An element of `a` is then a pair of int16, aligned only to those,
 * and k counts pairs: `b` has 2k rows. */
typedef struct {
    tsm_dtype dtype;    /* float32, float64, int32 or int64. */
    tsm_dtype b_dtype;  /* The same or, beside float32, a 16-bit float, which is packed as it is. */
    bool b_is_constant; /* Then packing is paid once. Otherwise it is paid on every run. */
    int batch_rank;
    int64_t batch[TSM_MAX_RANK], a_batch_strides[TSM_MAX_RANK], b_batch_strides[TSM_MAX_RANK];
    int64_t m, n, k;
    int64_t a_row_stride, a_column_stride, b_row_stride, b_column_stride;
    tsm_matmul_plan plan;
} tsm_matmul_problem;

/* As tsm_block_matmul() in graph/build.h, with dense operands. */
typedef struct {
    int64_t m, n, k, block, bits, header_words;
    struct {
        tsm_cut rows, columns;
    } plan;
} tsm_block_matmul_problem;

/* As tsm_window_axis in graph/graph.h. Problems always have three; missing ones come first, with
 * `before` 0 and all else 1. */
typedef struct {
    int64_t input, output, size, stride, dilation, input_dilation, before;
} tsm_sliding_axis;

typedef struct {
    int axis; /* The one that is cut: 0 is the batch, and the sliding axes follow. */
    bool shares_columns, is_winograd; /* Winograd's weights keep their taps together. */
    bool has_vnni;
    tsm_cut pixels, columns;
    int64_t panel_columns, matrix_bytes;
} tsm_window_plan;

/* Dense x[batch, 3 axes, channels] and strided weights[features, 3 axes, channels / groups]. */
typedef struct {
    tsm_dtype dtype;        /* float32, float64, or int32 with `channels` counting pairs. */
    tsm_dtype weight_dtype; /* As matmul's b_dtype. */
    bool weights_are_constant;
    int64_t batch, channels, features, groups;
    tsm_sliding_axis axes[3];
    int64_t weight_strides[5];
    union {
        tsm_window_plan windows;
        tsm_matmul_problem pointwise;
    } plan;
} tsm_convolution_problem;

typedef struct {
    tsm_cut groups, channels, features; /* The last two are of one group. */
} tsm_filter_gradient_plan;

/* As the primitive in graph/build.h, on dense x[batch, 3 axes, channels] and dy[batch, 3 axes,
 * features]. */
typedef struct {
    tsm_dtype dtype; /* float32 or float64. */
    int64_t batch, parts, channels, features, groups;
    tsm_sliding_axis axes[3];
    tsm_filter_gradient_plan plan;
} tsm_filter_gradient_problem;

/* The sum or the maximum of each window of dense x[batch, 3 axes, channels]. A NaN wins a maximum,
 * and that of an empty window is -infinity. */
typedef struct {
    tsm_dtype dtype; /* float32 or float64. */
    bool is_maximum;
    int64_t batch, channels;
    tsm_sliding_axis axes[3];
    tsm_window_plan plan;
} tsm_pool_problem;

/* A prepared convolution of one group, and the depthwise convolution or the pool that alone reads
 * its result. Run together, they give the same bits, and that result never leaves a core's cache.
 * Both have packed weights. */
typedef struct {
    const tsm_convolution_problem *first, *depthwise;
    const tsm_pool_problem *pool;
    struct {
        int axis; /* The sliding axis whose positions are the lines. */
        bool shares_columns;
        int64_t band;
        tsm_cut lines, columns;
    } plan;
} tsm_relay;

/* As tsm_unpool() in graph/build.h, with dense operands. */
typedef struct {
    tsm_dtype dtype; /* float32 or float64. */
    int64_t batch, channels;
    tsm_sliding_axis axes[3];
    struct {
        int axis; /* The sliding axis whose inputs are the lines. */
        tsm_cut images, lines;
    } plan;
} tsm_unpool_problem;

/* As tsm_attention() in graph/build.h, with the same operands and axes. results[1] may be NULL. */
typedef struct {
    int64_t batch, heads, m, n, depth, width;
    float scale;
    bool has_bias, has_mask; /* Without them, `bias`, and `keep` and `fill`, are not read. */
    bool zero_undefined_rows;
    int64_t strides[TSM_MAX_KERNEL_OPERANDS][4];
    struct {
        tsm_cut heads, queries;
    } plan;
} tsm_attention_problem;

/* As tsm_attention_gradient() in graph/build.h. */
typedef tsm_attention_problem tsm_attention_gradient_problem;

/* For each row of dense uint64 keys[rows, columns], the int64 positions that sort it. Stable. */
typedef struct {
    int64_t rows, columns;
    tsm_cut plan;
} tsm_argsort_problem;

typedef struct {
    void (*prepare)(void *problem, const tsm_machine *machine, tsm_work *work);
    void (*run)(const void *problem, const tsm_call *call, int64_t task);
} tsm_kernel;

typedef struct {
    tsm_kernel matmul, block_matmul, convolution, filter_gradient, pool, unpool, attention,
        attention_gradient, argsort;
    /* `work` starts as the first kernel's. False if the two had better run apart. */
    bool (*prepare_relay)(tsm_relay *relay, const tsm_machine *machine, tsm_work *work);
    /* Keeps setting the first call's result, which is where its consumer must work. */
    void (*run_relay)(const tsm_relay *relay, tsm_call *first, tsm_call *second, void *scratch,
                      int64_t task);
    /* One of `packing->tasks`. `source` may be unaligned; `packed` is aligned to TSM_ALIGNMENT. */
    void (*pack)(const tsm_packing *packing, const void *source, void *packed, int64_t task);
} tsm_heavy_kernels;

extern const tsm_heavy_kernels tsm_heavy_kernels_baseline, tsm_heavy_kernels_avx2,
    tsm_heavy_kernels_avx512;

#endif
