#include "gpu/cuda/nvrtc.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "codegen/store.h"

tsm_status tsm_nvrtc_open(tsm_nvrtc *nvrtc, int architecture, int newest, tsm_error *error) {
    tsm_status status = tsm_load_nvrtc(&nvrtc->api, newest, error);
    if (status != TSM_OK) return status;
    int known[128], count = 0;
    if (nvrtc->api.nvrtcGetNumSupportedArchs(&count) || count > TSM_COUNT_OF(known) ||
        nvrtc->api.nvrtcGetSupportedArchs(known)) {
        count = 0;
    }
    nvrtc->architecture = 0;
    for (int i = 0; i < count; i++) {
        if (known[i] <= architecture) nvrtc->architecture = tsm_max(nvrtc->architecture, known[i]);
    }
    nvrtc->gives_ptx = nvrtc->architecture != architecture;
    if (nvrtc->architecture) return TSM_OK;
    return tsm_report(error, TSM_UNSUPPORTED,
                      "this NVRTC does not compile for a GPU of compute capability %d.%d; install "
                      "an earlier CUDA toolkit",
                      architecture / 10, architecture % 10);
}

typedef struct {
    const tsm_nvrtc_api *api;
    tsm_arena *arena;
    char target[40];
    const char *options[8];
    tsm_nvrtc_program program;
    char *output;
    size_t bytes;
} job;

/* ---- Compiling ---- */

static tsm_cuda_result fetch(job *j, tsm_cuda_result measure(tsm_nvrtc_program, size_t *),
                             tsm_cuda_result copy(tsm_nvrtc_program, char *)) {
    tsm_cuda_result result = measure(j->program, &j->bytes);
    if (result) return result;
    j->output = tsm_arena_array(j->arena, j->bytes + 1, 1);
    return j->output ? copy(j->program, j->output) : TSM_NVRTC_ERROR_OUT_OF_MEMORY;
}

static tsm_status compile(job *j, const char *source, bool gives_ptx, tsm_error *error) {
    const tsm_nvrtc_api *api = j->api;
    tsm_cuda_result result =
        api->nvrtcCreateProgram(&j->program, source, "tensmith.cu", 0, NULL, NULL);
    if (!result)
        result = api->nvrtcCompileProgram(j->program, TSM_COUNT_OF(j->options), j->options);
    if (!result && gives_ptx) result = fetch(j, api->nvrtcGetPTXSize, api->nvrtcGetPTX);
    if (!result && !gives_ptx) result = fetch(j, api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN);
    tsm_status status = TSM_OK;
    if (result == TSM_NVRTC_ERROR_OUT_OF_MEMORY) {
        status = tsm_out_of_memory(error);
    } else if (result) {
        bool has_log =
            j->program && !fetch(j, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog);
        status = tsm_report(error, TSM_DEVICE_FAILED, "NVRTC cannot compile a kernel (%s): %s",
                            api->nvrtcGetErrorString(result), has_log ? j->output : "");
    }
    if (j->program) api->nvrtcDestroyProgram(&j->program);
    return status;
}

/* ---- The cache ---- */

static bool make_key(const job *j, const char *source, tsm_digest *key) {
    int major = 0, minor = 0;
    j->api->nvrtcVersion(&major, &minor);
    tsm_text text = tsm_text_make(&j->arena->allocator);
    tsm_text_print(&text, "NVRTC %d.%d\n", major, minor);
    for (int i = 0; i < TSM_COUNT_OF(j->options); i++) tsm_text_print(&text, "%s\n", j->options[i]);
    tsm_text_append(&text, source, strlen(source));
    if (!text.failed) *key = tsm_digest_of(text.data, text.length);
    tsm_free(text.data);
    return !text.failed;
}

static bool recall(job *j, const tsm_store *store, const tsm_digest *key) {
    tsm_file *entry = tsm_store_find(store, key, &j->arena->allocator, &j->bytes);
    if (!entry) return false;
    j->output = tsm_arena_copy(j->arena, entry->data, j->bytes);
    tsm_file_close(entry);
    return j->output != NULL;
}

static void remember(const job *j, const tsm_store *store, const tsm_digest *key) {
    tsm_work_folder work;
    if (store->problem || !tsm_work_folder_open(&work, store->folder.text)) return;
    tsm_file image = {.data = (const unsigned char *)j->output, .size = j->bytes};
    tsm_store_add(store, key, &image, work.path.text, &j->arena->allocator);
    tsm_work_folder_remove(&work);
}

/* Each operation rounds as IEEE 754 says, and only an fma that is written out is fused. */
tsm_status tsm_nvrtc_compile(const tsm_nvrtc *nvrtc, const char *source, tsm_arena *arena,
                             const char **image, size_t *bytes, tsm_error *error) {
    job j = {.api = &nvrtc->api,
             .arena = arena,
             .options = {j.target, "--std=c++17", "--device-as-default-execution-space",
                         "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true",
                         "--disable-warnings"}};
    snprintf(j.target, sizeof j.target, "--gpu-architecture=%s_%d",
             nvrtc->gives_ptx ? "compute" : "sm", nvrtc->architecture);
    tsm_digest key;
    if (!make_key(&j, source, &key)) return tsm_out_of_memory(error);
    tsm_store store;
    tsm_store_open(&store, tsm_own_environment());
    if (!recall(&j, &store, &key)) {
        tsm_status status = compile(&j, source, nvrtc->gives_ptx, error);
        if (status != TSM_OK) return status;
        remember(&j, &store, &key);
    }
    *image = j.output;
    *bytes = j.bytes;
    return TSM_OK;
}
