/* Reads any bytes as a model. One that is accepted is described, drawn and written back, and what
 * was written must be read and written again to the same bytes. */
#include "fuzz.h"

static void look_at(const tsm_model *model) {
    tsm_error error = {0};
    char *text;
    if (succeeded(tsm_model_describe(model, &text, &error), &error)) tsm_free(text);
    if (succeeded(tsm_model_to_dot(model, &text, &error), &error)) tsm_free(text);
    for (size_t i = 0; tsm_model_initializer_at(model, i, NULL); i++) {
        tsm_tensor tensor;
        if (succeeded(tsm_model_read_initializer(model, i, &tensor, &error), &error)) {
            tsm_free(tensor.data);
        }
    }
}

static tsm_span serialize(const tsm_model *model) {
    void *bytes;
    size_t size;
    EXPECT(tsm_model_serialize(model, &bytes, &size, NULL) == TSM_OK);
    return (tsm_span){bytes, size};
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tsm_model *model = parse(bytes, size);
    if (!model) return 0;
    look_at(model);
    tsm_span first = serialize(model);
    tsm_model_close(model);

    model = parse(first.data, first.size);
    EXPECT(model);
    tsm_span second = serialize(model);
    EXPECT(second.size == first.size && memcmp(second.data, first.data, first.size) == 0);
    tsm_model_close(model);
    tsm_free((void *)first.data);
    tsm_free((void *)second.data);
    return 0;
}
