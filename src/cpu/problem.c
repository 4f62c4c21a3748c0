#include "cpu/problem.h"

#include "graph/build.h"

/* The kernels count an int16 operand in pairs. */
static int64_t terms_in_element(const tsm_step *step) {
    return step->operands[0].dtype == TSM_INT16 ? 2 : 1;
}

static double state_matmul(tsm_matmul_problem *problem, const tsm_step *step) {
    tsm_value node = step->kernel;
    const tsm_access *a = &step->operands[0], *b = &step->operands[1];
    int rank = tsm_rank(node);
    int64_t unit = terms_in_element(step), terms = tsm_extent(node->operands[0], -1);
    problem->dtype = node->dtype;
    problem->b_dtype = b->dtype;
    problem->b_is_constant = b->buffer->space == TSM_IN_CONSTANT;
    for (int axis = 0; axis < rank - 2; axis++) {
        if (tsm_extent(node, axis) == 1) continue;
        problem->batch[problem->batch_rank] = tsm_extent(node, axis);
        problem->a_batch_strides[problem->batch_rank] = a->strides[axis] / unit;
        problem->b_batch_strides[problem->batch_rank++] = b->strides[axis];
    }
    problem->m = tsm_extent(node, -2);
    problem->n = tsm_extent(node, -1);
    problem->k = terms / unit;
    problem->a_row_stride = a->strides[rank - 2] / unit;
    problem->a_column_stride = a->strides[rank - 1];
    problem->b_row_stride = b->strides[rank - 2];
    problem->b_column_stride = b->strides[rank - 1];
    return 2.0 * (double)node->count * (double)terms;
}

static double state_block_matmul(tsm_block_matmul_problem *problem, tsm_value node) {
    problem->m = tsm_extent(node, 0);
    problem->n = tsm_extent(node, 1);
    problem->k = tsm_extent(node->operands[0], 1);
    problem->block = problem->k / tsm_extent(node->operands[1], 1);
    problem->bits = node->bits;
    problem->header_words = tsm_header_numbers(node);
    return 2.0 * (double)node->count * (double)problem->k;
}

/* `y` has a pixel for each window. Returns how many of its taps, on average, miss the holes. */
static double state_window(tsm_sliding_axis *axes, tsm_value node, tsm_value y) {
    int missing = TSM_MAX_SPATIAL - (tsm_rank(y) - 2);
    double size = 1;
    for (int i = 0; i < TSM_MAX_SPATIAL; i++) {
        axes[i] = (tsm_sliding_axis){1, 1, 1, 1, 1, 1, 0};
        if (i < missing) continue;
        const tsm_window_axis *window = &node->window->axes[i - missing];
        axes[i] = (tsm_sliding_axis){.input = tsm_extent(node->operands[0], i - missing + 1),
                                     .output = tsm_extent(y, i - missing + 1),
                                     .size = window->size,
                                     .stride = window->stride,
                                     .dilation = window->dilation,
                                     .input_dilation = window->input_dilation,
                                     .before = window->before};
        size *= (double)window->size / (double)window->input_dilation;
    }
    return size;
}

static double state_convolution(tsm_convolution_problem *problem, const tsm_step *step) {
    tsm_value node = step->kernel;
    const tsm_access *weights = &step->operands[1];
    int rank = tsm_rank(node), last = TSM_COUNT_OF(problem->weight_strides) - 1;
    problem->dtype = node->dtype;
    problem->weight_dtype = weights->dtype;
    problem->weights_are_constant = weights->buffer->space == TSM_IN_CONSTANT;
    problem->batch = tsm_extent(node, 0);
    problem->channels = tsm_extent(node->operands[0], -1) / terms_in_element(step);
    problem->features = tsm_extent(node, -1);
    problem->groups = node->window->groups;
    problem->weight_strides[0] = weights->strides[0];
    for (int i = 0; i < rank - 1; i++) {
        problem->weight_strides[last - i] = weights->strides[rank - 1 - i];
    }
    double taps = state_window(problem->axes, node, node);
    return 2 * taps * (double)node->count * (double)tsm_extent(node->operands[1], -1);
}

static double state_filter_gradient(tsm_filter_gradient_problem *problem, tsm_value node) {
    tsm_value dy = node->operands[1];
    problem->dtype = node->dtype;
    problem->batch = tsm_extent(dy, 0);
    problem->parts = node->extent;
    problem->channels = tsm_extent(node->operands[0], -1);
    problem->features = tsm_extent(dy, -1);
    problem->groups = node->window->groups;
    double taps = state_window(problem->axes, node, dy);
    return 2 * taps * (double)dy->count * (double)tsm_extent(node, 2);
}

static double state_pool(tsm_pool_problem *problem, tsm_value node) {
    problem->dtype = node->dtype;
    problem->is_maximum = node->combine == TSM_OP_MAXIMUM;
    problem->batch = tsm_extent(node, 0);
    problem->channels = tsm_extent(node, -1);
    return state_window(problem->axes, node, node) * (double)node->count;
}

static double state_unpool(tsm_unpool_problem *problem, tsm_value node) {
    tsm_value dy = node->operands[1];
    problem->dtype = node->dtype;
    problem->batch = tsm_extent(node, 0);
    problem->channels = tsm_extent(node, -1);
    return 2 * state_window(problem->axes, node, dy) * (double)dy->count;
}

static double state_attention(tsm_attention_problem *problem, const tsm_step *step) {
    const tsm_value *operands = step->kernel->operands;
    problem->batch = tsm_extent(operands[TSM_QUERY], 0);
    problem->m = tsm_extent(operands[TSM_QUERY], 1);
    problem->heads = tsm_extent(operands[TSM_QUERY], 2);
    problem->depth = tsm_extent(operands[TSM_QUERY], 3);
    problem->n = tsm_extent(operands[TSM_VALUE], 1);
    problem->width = tsm_extent(operands[TSM_VALUE], 3);
    problem->scale = (float)step->kernel->attention->scale;
    problem->zero_undefined_rows = step->kernel->attention->zero_undefined_rows != 0;
    problem->has_bias = step->operands[TSM_BIAS].buffer != NULL;
    problem->has_mask = step->operands[TSM_KEEP].buffer != NULL;
    for (int i = 0; i < step->kernel->operand_count; i++) {
        for (int axis = 0; step->operands[i].buffer && axis < 4; axis++) {
            problem->strides[i][axis] = step->operands[i].strides[axis];
        }
    }
    int64_t terms = problem->depth + problem->width;
    if (step->kernel->primitive == TSM_OP_ATTENTION_GRADIENT) terms += terms + problem->depth;
    return 2.0 * (double)operands[TSM_BIAS]->count * (double)terms;
}

static double state_argsort(tsm_argsort_problem *problem, tsm_value node) {
    problem->columns = tsm_extent(node, -1);
    problem->rows = node->count / problem->columns;
    return (double)node->count;
}

void tsm_state_problem(tsm_problem *problem, const tsm_cpu *cpu, const tsm_step *step) {
    tsm_primitive primitive = step->kernel->primitive;
    if (primitive == TSM_OP_MATMUL) {
        problem->kernel = &cpu->heavy->matmul;
        problem->flops = state_matmul(&problem->as.matmul, step);
    } else if (primitive == TSM_OP_BLOCK_MATMUL) {
        problem->kernel = &cpu->heavy->block_matmul;
        problem->flops = state_block_matmul(&problem->as.block_matmul, step->kernel);
    } else if (primitive == TSM_OP_CONVOLUTION) {
        problem->kernel = &cpu->heavy->convolution;
        problem->flops = state_convolution(&problem->as.convolution, step);
    } else if (primitive == TSM_OP_FILTER_GRADIENT) {
        problem->kernel = &cpu->heavy->filter_gradient;
        problem->flops = state_filter_gradient(&problem->as.filter_gradient, step->kernel);
    } else if (primitive == TSM_OP_UNPOOL) {
        problem->kernel = &cpu->heavy->unpool;
        problem->flops = state_unpool(&problem->as.unpool, step->kernel);
    } else if (primitive == TSM_OP_POOL) {
        problem->kernel = &cpu->heavy->pool;
        problem->flops = state_pool(&problem->as.pool, step->kernel);
    } else if (primitive == TSM_OP_ARGSORT) {
        problem->kernel = &cpu->heavy->argsort;
        problem->flops = state_argsort(&problem->as.argsort, step->kernel);
    } else {
        problem->kernel = primitive == TSM_OP_ATTENTION ? &cpu->heavy->attention
                                                        : &cpu->heavy->attention_gradient;
        problem->flops = state_attention(&problem->as.attention, step);
    }
    problem->kernel->prepare(&problem->as, &cpu->machine, &problem->work);
}
