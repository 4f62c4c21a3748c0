/* Holds our declarations against the CUDA toolkit's headers, and our loading against its libraries.
 * It needs no GPU, and is skipped where the toolkit or cuDNN is missing.
 *
 * Given files of kernels, it instead compiles each after the prelude, for sm_80 and sm_90. */
#include "check.h"

#ifndef DRIVER_STUB
int main(int count, char **arguments) {
    fprintf(stderr, "%s is skipped: the build found no CUDA toolkit with cuDNN.\n", arguments[0]);
    return count > 1 ? EXIT_SUCCESS : 77;
}
#else

#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include "base/file.h"
#include "codegen/host.h"
#include "codegen/sources.h"
#include "gpu/cuda/context.h"

static tsm_arena arena;
static tsm_error error;

/* ---- Declarations ---- */

#define ASSERT_VALUE(name, value) _Static_assert((int)(name) == (value), #name);
TSM_CUDA_CONSTANTS(ASSERT_VALUE)

/* A header renames a function whose symbol has a later version, and then the two spellings differ.
 */
#define SPELL(name) #name
#define ASSERT_TYPE(result, name, ...)                                                          \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name); \
    _Static_assert(sizeof #name == sizeof SPELL(name), #name " has a later version");
TSM_CUDA_FUNCTIONS(ASSERT_TYPE)
TSM_NVRTC_FUNCTIONS(ASSERT_TYPE)
TSM_CUBLAS_FUNCTIONS(ASSERT_TYPE)
TSM_CUDNN_FUNCTIONS(ASSERT_TYPE)

/* ---- Libraries ---- */

/* The stub is what programs link with, so it has every symbol of the driver's. */
static void the_driver_exports_our_symbols(void) {
    void *stub = dlopen(DRIVER_STUB, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(stub);
#define CHECK_SYMBOL(result, name, ...) CHECK(dlsym(stub, #name) != NULL);
    TSM_CUDA_FUNCTIONS(CHECK_SYMBOL)
    dlclose(stub);
}

static void cublas_is_found(void) {
    tsm_cublas_api api;
    CHECK(tsm_load_cublas(&api, TSM_NEWEST_CUDA));
    CHECK(!tsm_load_cublas(&api, TSM_OLDEST_CUDA - 1));
}

static void cudnn_reads_our_descriptors_as_we_mean_them(void) {
    tsm_cudnn_api api;
    CHECK(!tsm_load_cudnn(&api, TSM_OLDEST_CUDA - 1));
    REQUIRE(tsm_load_cudnn(&api, TSM_NEWEST_CUDA));
    tsm_cudnn_call call = {{TSM_FORWARD, .x = {2, 6, 11, 17}, .w = {8, 3, 3, 5}, .y = {2, 8, 5, 6},
                            .padding = {1, 2}, .stride = {2, 3}, .dilation = {2, 1}, .groups = 2}};
    REQUIRE(tsm_cudnn_describe(&api, &call));
    int y[4], strides[4];
    CHECK(!cudnnGetConvolutionNdForwardOutputDim(call.window, call.x, call.w, 4, y));
    CHECK(memcmp(y, call.correlation.y, sizeof y) == 0);
    cudnnDataType_t type;
    int rank;
    CHECK(!cudnnGetTensorNdDescriptor(call.y, 4, &type, &rank, y, strides));
    CHECK(type == CUDNN_DATA_FLOAT && memcmp(strides, (int[]){240, 1, 48, 8}, sizeof strides) == 0);
    cudnnTensorFormat_t format;
    CHECK(!cudnnGetFilterNdDescriptor(call.w, 4, &type, &format, &rank, y));
    CHECK(format == CUDNN_TENSOR_NHWC && memcmp(y, call.correlation.w, sizeof y) == 0);
    cudnnMathType_t mathematics;
    CHECK(!cudnnGetConvolutionMathType(call.window, &mathematics) && mathematics == CUDNN_FMA_MATH);
    tsm_cudnn_release(&api, &call);
}

/* ---- NVRTC ---- */

static const char *compile(int architecture, const char *body, size_t length) {
    tsm_nvrtc nvrtc;
    tsm_text source = tsm_text_make(NULL);
    tsm_append_source(&source, tsm_cuda_driver.prelude);
    tsm_text_append(&source, body, length);
    REQUIRE(!source.failed);
    const char *image = NULL;
    size_t bytes;
    if (tsm_nvrtc_open(&nvrtc, architecture, TSM_NEWEST_CUDA, &error) == TSM_OK) {
        tsm_nvrtc_compile(&nvrtc, source.data, &arena, &image, &bytes, &error);
    }
    tsm_free(source.data);
    return image;
}

static const char arithmetic[] = "TSM_ENTRY(32) void f(float *x) {\n"
                                 "    x[0] = x[1] * x[2] + x[3] / sqrt(x[4]);\n"
                                 "}\n";

static void a_known_gpu_gets_a_cubin_which_is_cached(void) {
    char *before, *after;
    const char *made = compile(90, arithmetic, sizeof arithmetic);
    REQUIRE(made && tsm_disk_cache_describe(&before, NULL) == TSM_OK);
    const char *recalled = compile(90, arithmetic, sizeof arithmetic);
    REQUIRE(recalled && memcmp(made, "\177ELF", 4) == 0 && memcmp(made, recalled, 1024) == 0);
    REQUIRE(compile(80, arithmetic, sizeof arithmetic));
    REQUIRE(tsm_disk_cache_describe(&after, NULL) == TSM_OK);
    CHECK_CONTAINS(before, "\"entries\": 1,");
    CHECK_CONTAINS(after, "\"entries\": 2,");
    tsm_free(before);
    tsm_free(after);
}

/* An instruction with its rounding stated is never fused, and ".ftz" would flush denormals. */
static void a_later_gpu_gets_ptx_with_exact_arithmetic(void) {
    const char *ptx = compile(990, arithmetic, sizeof arithmetic);
    REQUIRE(ptx);
    CHECK_CONTAINS(ptx, "mul.rn.f32");
    CHECK_CONTAINS(ptx, "add.rn.f32");
    CHECK_CONTAINS(ptx, "div.rn.f32");
    CHECK_CONTAINS(ptx, "sqrt.rn.f32");
}

static void failures_say_why(void) {
    CHECK(!compile(20, arithmetic, sizeof arithmetic) && error.status == TSM_UNSUPPORTED);
    CHECK_CONTAINS(error.message, "compute capability 2.0");
    static const char wrong[] = "TSM_ENTRY(32) void f() { missing(); }";
    CHECK(!compile(90, wrong, sizeof wrong) && error.status == TSM_DEVICE_FAILED);
    CHECK_CONTAINS(error.message, "\"missing\" is undefined");
    CHECK(tsm_load_nvrtc(&(tsm_nvrtc_api){0}, TSM_OLDEST_CUDA - 1, &error) == TSM_UNSUPPORTED);
    CHECK_CONTAINS(error.message, "CUDA_HOME");
}

static void check_compiles(const char *name, const char *body, size_t length) {
    for (int architecture = 80; architecture <= 90; architecture += 10) {
        if (CHECK(compile(architecture, body, length))) continue;
        fprintf(stderr, "%s, for sm_%d: %s\n", name, architecture, error.message);
        return;
    }
}

static void the_repacking_kernel_compiles(void) {
    tsm_text body = tsm_text_make(NULL);
    tsm_append_source(&body, "gpu/kernels/repack.cl");
    check_compiles("repack.cl", body.data, body.length);
    tsm_free(body.data);
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        tsm_file *file;
        REQUIRE(tsm_file_open(arguments[i], NULL, &file, NULL) == TSM_OK);
        check_compiles(arguments[i], (const char *)file->data, file->size);
        tsm_file_close(file);
        tsm_arena_release(&arena);
    }
    if (count > 1) {
        printf("%d sources for sm_80 and sm_90: %d failed\n", count - 1, checks_failed);
        return finish();
    }
    char cache[] = "/tmp/tensmith-nvrtc-XXXXXX";
    REQUIRE(mkdtemp(cache) && setenv("TENSMITH_CACHE_DIR", cache, true) == 0);
    RUN(the_driver_exports_our_symbols);
    RUN(cublas_is_found);
    RUN(cudnn_reads_our_descriptors_as_we_mean_them);
    RUN(a_known_gpu_gets_a_cubin_which_is_cached);
    RUN(a_later_gpu_gets_ptx_with_exact_arithmetic);
    RUN(failures_say_why);
    RUN(the_repacking_kernel_compiles);
    tsm_arena_release(&arena);
    CHECK(tsm_disk_cache_clear(NULL) == TSM_OK);
    CHECK(rmdir(tsm_join_path(cache, "loops").text) == 0 && rmdir(cache) == 0);
    return finish();
}
#endif
