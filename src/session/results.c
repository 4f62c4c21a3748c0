/* Gives a run's results their memory. Whatever the library allocates for one output is one block,
 * so that one tsm_free() releases it: a container's parts, then their elements, then the text of
 * any strings. That is copied last, since it belongs to the model, to an input or to the run. */
#include <string.h>

#include "base/error.h"
#include "session/runner.h"

static size_t padded(size_t bytes) { return (size_t)tsm_round_up((int64_t)bytes, TSM_ALIGNMENT); }

static tsm_status prepare_container(const tsm_session *session, tsm_tensor *output,
                                    const char *name, const tsm_layout *layout,
                                    const tsm_type *types, tsm_error *error) {
    if (output->data) {
        return tsm_report(error, TSM_INVALID_INPUT,
                          "output \"%s\" is %s, so it cannot be given memory", name,
                          tsm_describe_kind(layout->kind));
    }
    size_t count = (size_t)layout->part_count, start = padded(count * sizeof(tsm_tensor));
    *output = (tsm_tensor){output->name, layout->dtype, .kind = layout->kind, .part_count = count};
    if (layout->kind == TSM_NOTHING) return TSM_OK;
    size_t bytes = start;
    for (size_t i = 0; i < count && bytes < PTRDIFF_MAX; i++)
        bytes += padded(tsm_type_bytes(&types[i]));
    tsm_tensor *parts = output->data = tsm_allocate(&session->allocator, bytes);
    if (!parts)
        return tsm_report(error, TSM_OUT_OF_MEMORY, "out of memory for output \"%s\"", name);
    for (size_t i = 0; i < count; i++) {
        parts[i] = tsm_tensor_of(&types[i], (char *)parts + start);
        start += padded(tsm_type_bytes(&types[i]));
    }
    return TSM_OK;
}

static bool overwrites_anything(const tsm_runner *runner) {
    for (int i = 0; i < runner->overwrites.count; i++) {
        if (runner->overwrites.items[i] >= 0) return true;
    }
    return false;
}

tsm_status tsm_prepare_result(const tsm_runner *runner, tsm_tensor *output, const char *name,
                              const tsm_layout *layout, const tsm_type *types, tsm_error *error) {
    for (int i = 0; i < layout->part_count; i++) {
        /* Copying the text can fail, which must not happen once anything has been overwritten. */
        if (types[i].dtype != TSM_STRING || (!output->data && !overwrites_anything(runner)))
            continue;
        return tsm_report(error, TSM_UNSUPPORTED,
                          "output \"%s\" holds strings, so it cannot be given memory, and its run "
                          "can update no variable and no input",
                          name);
    }
    return layout->kind == TSM_TENSOR
               ? tsm_prepare_output(runner->session, output, name, types, error)
               : prepare_container(runner->session, output, name, layout, types, error);
}

static int64_t string_count(const tsm_tensor *part) {
    return part->dtype == TSM_STRING ? tsm_checked_count(part->rank, part->shape) : 0;
}

static size_t text_bytes(const tsm_tensor *output) {
    size_t bytes = 0;
    for (size_t i = 0; i < tsm_part_count(output); i++) {
        const tsm_tensor *part = tsm_part_at(output, i);
        for (int64_t j = 0, count = string_count(part); j < count; j++) {
            bytes += strlen(tsm_load_string(part->data, j)) + 1;
        }
    }
    return bytes;
}

/* Points the part's strings at copies from `text` on, and returns the end of those. */
static char *copy_text(const tsm_tensor *part, char *text) {
    for (int64_t i = 0, count = string_count(part); i < count; i++) {
        const char *original = tsm_load_string(part->data, i);
        ((char **)part->data)[i] = text;
        text = stpcpy(text, original) + 1;
    }
    return text;
}

tsm_status tsm_own_strings(const tsm_session *session, tsm_tensor *output, tsm_error *error) {
    size_t more = text_bytes(output);
    if (!more) return TSM_OK;
    char *old = output->data;
    const tsm_tensor *last = tsm_part_at(output, tsm_part_count(output) - 1);
    size_t bytes = (size_t)((char *)last->data - old) + tsm_tensor_bytes(last);
    char *block = tsm_allocate(&session->allocator, bytes + more);
    if (!block) return tsm_out_of_memory(error);
    output->data = memcpy(block, old, bytes);
    char *text = block + bytes;
    for (size_t i = 0; i < tsm_part_count(output); i++) {
        tsm_tensor *part = (tsm_tensor *)tsm_part_at(output, i);
        if (part != output) part->data = block + ((char *)part->data - old);
        text = copy_text(part, text);
    }
    tsm_free(old);
    return TSM_OK;
}
