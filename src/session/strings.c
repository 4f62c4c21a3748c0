/* Strings leave a run as copies, since their text belongs to the model, an input or the run. */
#include <string.h>

#include "base/error.h"
#include "session/runner.h"

tsm_status tsm_own_strings(const tsm_session *session, tsm_tensor *tensor, tsm_error *error) {
    int64_t count = tsm_checked_count(tensor->rank, tensor->shape);
    size_t bytes = tsm_tensor_bytes(tensor);
    for (int64_t i = 0; i < count; i++) bytes += strlen(tsm_load_string(tensor->data, i)) + 1;
    char **copies = tsm_allocate(&session->allocator, bytes);
    if (!copies) return tsm_out_of_memory(error);
    char *text = (char *)(copies + count);
    for (int64_t i = 0; i < count; i++) {
        copies[i] = text;
        text = stpcpy(text, tsm_load_string(tensor->data, i)) + 1;
    }
    tsm_free(tensor->data);
    tensor->data = (void *)copies;
    return TSM_OK;
}
