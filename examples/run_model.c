/* Opens an ONNX file, runs it on zeros, and prints its outputs.
 *
 *     cc run_model.c $(pkg-config --cflags --libs tensmith) -o run_model
 *     ./run_model model.onnx */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <tensmith.h>

/* Takes 1 for each extent that the model leaves open. */
static bool make_zeros(const tsm_tensor_info *info, tsm_tensor *tensor) {
    *tensor = (tsm_tensor){.name = info->name, .dtype = info->dtype};
    size_t count = 1;
    for (; tensor->rank < info->rank; tensor->rank++) {
        int64_t extent = info->shape[tensor->rank] < 0 ? 1 : info->shape[tensor->rank];
        tensor->shape[tensor->rank] = extent;
        count *= (size_t)extent;
    }
    tensor->data = calloc(count + 1, tsm_dtype_size(info->dtype));
    return tensor->data != NULL;
}

static void print_tensor(const char *name, const tsm_tensor *tensor) {
    printf("%s: %s[", name, tsm_dtype_name(tensor->dtype));
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
        count *= tensor->shape[axis];
    }
    printf("]");
    if (tensor->dtype == TSM_FLOAT32) {
        const float *values = tensor->data;
        for (int64_t i = 0; i < count && i < 4; i++) printf(" %g", values[i]);
        if (count > 4) printf(" ...");
    }
    printf("\n");
}

/* Gives NULL, or what went wrong. */
static const char *run_on_zeros(tsm_session *session, tsm_error *error) {
    size_t input_count = 0;
    size_t output_count = 0;
    const tsm_tensor_info *input_infos = tsm_session_inputs(session, &input_count);
    const tsm_tensor_info *output_infos = tsm_session_outputs(session, &output_count);
    /* An output that is all zeros asks for the model's output at its position, newly allocated. */
    tsm_tensor *inputs = calloc(input_count + output_count, sizeof *inputs);
    if (!inputs) return "out of memory";
    tsm_tensor *outputs = inputs + input_count;

    const char *failure = NULL;
    for (size_t i = 0; !failure && i < input_count; i++) {
        if (!make_zeros(&input_infos[i], &inputs[i])) failure = "out of memory";
    }
    if (!failure &&
        tsm_session_run(session, inputs, input_count, outputs, output_count, error) != TSM_OK) {
        failure = error->message;
    }
    for (size_t i = 0; !failure && i < output_count; i++) {
        print_tensor(output_infos[i].name, &outputs[i]);
        tsm_free(outputs[i].data);
    }
    for (size_t i = 0; i < input_count; i++) free(inputs[i].data);
    free(inputs);
    return failure;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: run_model MODEL.onnx\n");
        return 2;
    }
    tsm_session *session = NULL;
    tsm_error error;
    const char *failure = error.message;
    if (tsm_session_open(argv[1], NULL, &session, &error) == TSM_OK) {
        failure = run_on_zeros(session, &error);
    }
    tsm_session_close(session);
    if (failure) fprintf(stderr, "run_model: %s\n", failure);
    return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
