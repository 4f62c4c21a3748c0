/* Writes a heavy step: its problem as an initialiser, and the call of its kernel.
 *
 * Only what cpu/problem.c states is written. The exported code prepares the problem again on each
 * run, which takes well under a microsecond and gives the same blocking and packing as here. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "cpu/problem.h"
#include "export/export.h"

typedef enum { DTYPE, FLAG, INTEGER, FLOAT, NUMBERS } field_kind;

typedef struct {
    const char *name;
    size_t offset, bytes;
    field_kind kind;
} field;

#define FIELD(name, kind) \
    { #name, offsetof(PROBLEM, name), sizeof((PROBLEM *)0)->name, kind }
#define ARRAY(name) FIELD(name, NUMBERS) /* Or a struct of int64_t. */
#define NUMBER(name) FIELD(name, INTEGER)
#define AXES ARRAY(axes[0]), ARRAY(axes[1]), ARRAY(axes[2])

/* clang-format off */
#define PROBLEM tsm_matmul_problem
static const field matmul_fields[] = {
    FIELD(dtype, DTYPE), FIELD(b_dtype, DTYPE), FIELD(b_is_constant, FLAG), NUMBER(m), NUMBER(n),
    NUMBER(k), NUMBER(batch_rank), ARRAY(batch), ARRAY(a_batch_strides), ARRAY(b_batch_strides),
    NUMBER(a_row_stride), NUMBER(a_column_stride), NUMBER(b_row_stride), NUMBER(b_column_stride),
    {0}};
#undef PROBLEM

#define PROBLEM tsm_block_matmul_problem
static const field block_matmul_fields[] = {
    NUMBER(m), NUMBER(n), NUMBER(k), NUMBER(block), NUMBER(bits), NUMBER(header_words), {0}};
#undef PROBLEM

#define PROBLEM tsm_convolution_problem
static const field convolution_fields[] = {
    FIELD(dtype, DTYPE), FIELD(weight_dtype, DTYPE), FIELD(weights_are_constant, FLAG),
    NUMBER(batch), NUMBER(channels), NUMBER(features), NUMBER(groups), AXES, ARRAY(weight_strides),
    {0}};
#undef PROBLEM

#define PROBLEM tsm_pool_problem
static const field pool_fields[] = {
    FIELD(dtype, DTYPE), FIELD(is_maximum, FLAG), NUMBER(batch), NUMBER(channels), AXES, {0}};
#undef PROBLEM

#define PROBLEM tsm_filter_gradient_problem
static const field filter_gradient_fields[] = {
    FIELD(dtype, DTYPE), NUMBER(batch), NUMBER(parts), NUMBER(channels), NUMBER(features),
    NUMBER(groups), AXES, {0}};
#undef PROBLEM

#define PROBLEM tsm_unpool_problem
static const field unpool_fields[] = {
    FIELD(dtype, DTYPE), NUMBER(batch), NUMBER(channels), AXES, {0}};
#undef PROBLEM

#define PROBLEM tsm_attention_problem
static const field attention_fields[] = {
    NUMBER(batch), NUMBER(heads), NUMBER(m), NUMBER(n), NUMBER(depth), NUMBER(width),
    FIELD(scale, FLOAT), FIELD(has_bias, FLAG), FIELD(has_mask, FLAG),
    FIELD(zero_undefined_rows, FLAG), ARRAY(strides[0]), ARRAY(strides[1]), ARRAY(strides[2]),
    ARRAY(strides[3]), ARRAY(strides[4]), ARRAY(strides[5]), ARRAY(strides[6]), {0}};
#undef PROBLEM

#define PROBLEM tsm_argsort_problem
static const field argsort_fields[] = {NUMBER(rows), NUMBER(columns), {0}};
#undef PROBLEM
/* clang-format on */

typedef struct {
    const field *fields;
    size_t stated_bytes;    /* Up to its plan. */
    const char *sources[2]; /* Those that their own headers declare come along. */
} layout;

static const layout layouts[TSM_PRIMITIVE_COUNT] = {
    [TSM_OP_MATMUL] = {matmul_fields,
                       offsetof(tsm_matmul_problem, plan),
                       {"kernels/heavy/matmul.c"}},
    [TSM_OP_BLOCK_MATMUL] = {block_matmul_fields,
                             offsetof(tsm_block_matmul_problem, plan),
                             {"kernels/heavy/blocks.c"}},
    [TSM_OP_CONVOLUTION] = {convolution_fields,
                            offsetof(tsm_convolution_problem, plan),
                            {"kernels/heavy/convolution.c", "kernels/heavy/matmul.c"}},
    [TSM_OP_POOL] = {pool_fields,
                     offsetof(tsm_pool_problem, plan),
                     {"kernels/heavy/convolution.c", "kernels/heavy/matmul.c"}},
    [TSM_OP_FILTER_GRADIENT] = {filter_gradient_fields,
                                offsetof(tsm_filter_gradient_problem, plan),
                                {"kernels/heavy/filter_gradient.c"}},
    [TSM_OP_UNPOOL] = {unpool_fields,
                       offsetof(tsm_unpool_problem, plan),
                       {"kernels/heavy/unpool.c"}},
    [TSM_OP_ATTENTION] = {attention_fields,
                          offsetof(tsm_attention_problem, plan),
                          {"kernels/heavy/attention.c"}},
    [TSM_OP_ATTENTION_GRADIENT] = {attention_fields,
                                   offsetof(tsm_attention_problem, plan),
                                   {"kernels/heavy/attention_gradient.c"}},
    [TSM_OP_ARGSORT] = {argsort_fields,
                        offsetof(tsm_argsort_problem, plan),
                        {"kernels/heavy/argsort.c"}},
};

static bool is_zero(const char *bytes, size_t count) {
    while (count && !bytes[count - 1]) count--;
    return count == 0;
}

/* Exact, and whatever the locale's decimal point is. */
static const char *spell_float(tsm_exporter *exporter, uint32_t bits) {
    return tsm_format(exporter, "tsm_from_bits_f32(0x%08" PRIX32 ")", bits);
}

static const char *spell(tsm_exporter *exporter, const field *member, const void *value) {
    switch (member->kind) {
    case DTYPE: {
        tsm_dtype dtype = *(const tsm_dtype *)value;
        exporter->dtypes |= 1U << dtype;
        return tsm_format(exporter, "TSM_%s", tsm_upper_case(exporter, tsm_dtype_name(dtype)));
    }
    case FLAG: return "true";
    case FLOAT: return spell_float(exporter, (uint32_t)tsm_load_integer(TSM_UINT32, value, 0));
    case INTEGER: {
        tsm_dtype dtype = member->bytes == sizeof(int64_t) ? TSM_INT64 : TSM_INT32;
        return tsm_format(exporter, "%" PRId64, tsm_load_integer(dtype, value, 0));
    }
    case NUMBERS: break;
    }
    const int64_t *numbers = value;
    int count = (int)(member->bytes / sizeof *numbers);
    while (count && !numbers[count - 1]) count--;
    return tsm_list_numbers(exporter, numbers, count);
}

/* Clears each field as it is written, so that one which the tables lack cannot be lost unseen. */
static void write_problem(tsm_exporter *exporter, tsm_primitive primitive, char *problem) {
    const layout *kind = &layouts[primitive];
    const char *name = tsm_primitives[primitive].name;
    TSM_WRITE(exporter, "    tsm_%s_problem problem = {\n       ", name);
    for (const field *member = kind->fields; member && member->name; member++) {
        char *value = problem + member->offset;
        if (is_zero(value, member->bytes)) continue;
        const char *spelt = spell(exporter, member, value);
        tsm_write_item(exporter, 8, tsm_format(exporter, ".%s = %s,", member->name, spelt));
        memset(value, 0, member->bytes);
    }
    TSM_WRITE(exporter, "\n    };\n");
    if (kind->fields && is_zero(problem, kind->stated_bytes)) return;
    tsm_abandon_export(exporter, tsm_report(exporter->error, TSM_UNSUPPORTED,
                                            "this kind of %s cannot be exported", name));
}

/* The address of operand 1, which a kernel may want packed. */
static const char *weights_of(tsm_exporter *exporter, const tsm_access *weights,
                              const tsm_packing *packing) {
    if (!packing->bytes) return tsm_address_of(exporter, weights);
    if (weights->buffer->space == TSM_IN_CONSTANT) {
        tsm_constant_request request = {weights->buffer->constant, packing, weights->offset};
        return tsm_format(exporter, "f->weights + %" PRId64, tsm_place_constant(exporter, request));
    }
    exporter->packed_bytes = tsm_max(exporter->packed_bytes, packing->bytes);
    TSM_WRITE(exporter,
              "    for (int64_t task = 0; task < work.packing.tasks; task++) {\n"
              "        TSM_KERNEL(pack)(&work.packing, %s, f->packed, task);\n"
              "    }\n",
              tsm_address_of(exporter, weights));
    return "f->packed";
}

static void write_call(tsm_exporter *exporter, const tsm_step *step, const tsm_packing *packing,
                       int number) {
    int count = step->kernel->operand_count;
    const char *weights = count > 1 ? weights_of(exporter, &step->operands[1], packing) : NULL;
    TSM_WRITE(exporter, "    tsm_call call = {\n       ");
    for (int i = 0; i < count; i++) {
        const char *address = i == 1 ? weights : tsm_address_of(exporter, &step->operands[i]);
        tsm_write_item(exporter, 8, tsm_format(exporter, ".operands[%d] = %s,", i, address));
    }
    for (int i = 0; i < step->result_count; i++) {
        const char *address = tsm_address_of(exporter, &(tsm_access){step->results[i]});
        tsm_write_item(exporter, 8, tsm_format(exporter, ".results[%d] = %s,", i, address));
    }
    TSM_WRITE(exporter, "\n        .scratch = f->scratch,");
    if (step->nest) TSM_WRITE(exporter, " .consume = consume_%d, .context = f,", number);
    TSM_WRITE(exporter, "\n    };\n");
}

void tsm_write_kernel(tsm_exporter *exporter, const tsm_step *step, int number) {
    tsm_primitive primitive = step->kernel->primitive;
    const char *name = tsm_primitives[primitive].name;
    tsm_problem *problem = TSM_NEW(&exporter->arena, tsm_problem, 1);
    const layout *kind = &layouts[primitive];
    tsm_state_problem(problem, &exporter->cpu, step);
    for (int i = 0; i < TSM_COUNT_OF(kind->sources) && kind->sources[i]; i++) {
        TSM_APPEND(&exporter->arena, &exporter->kernel_sources, kind->sources[i]);
    }
    if (kind->fields == attention_fields || primitive == TSM_OP_BLOCK_MATMUL) {
        exporter->dtypes |= 1U << TSM_FLOAT32;
    }
    exporter->scratch_bytes = tsm_max(exporter->scratch_bytes, problem->work.scratch_bytes);

    write_problem(exporter, primitive, (char *)&problem->as);
    TSM_WRITE(exporter,
              "    tsm_work work = {0};\n"
              "    TSM_KERNEL(prepare_%s)(&problem, &machine, &work);\n",
              name);
    write_call(exporter, step, &problem->work.packing, number);
    TSM_WRITE(exporter,
              "    for (int64_t task = 0; task < work.tasks; task++) {\n"
              "        TSM_KERNEL(run_%s)(&problem, &call, task);\n"
              "    }\n",
              name);
}
