#include "gpu/cuda/load.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "codegen/host.h"

enum { MODE = RTLD_NOW | RTLD_LOCAL };

/* ---- Symbols ---- */

#define AS_NAME(result, name, ...) #name "\0"
#define BIND(library, FUNCTIONS, api) bind_all(library, FUNCTIONS(AS_NAME), api)

/* Fills a struct of function pointers. Returns the first name that the library lacks, or NULL. */
static const char *bind_all(void *library, const char *names, void *api) {
    for (char *member = api; *names; names += strlen(names) + 1, member += sizeof(void *)) {
        void *symbol = dlsym(library, names);
        if (!symbol) return names;
        memcpy(member, (const void *)&symbol, sizeof symbol);
    }
    return NULL;
}

/* ---- Files ---- */

static void *open_in(const char *root, const char *folder, const char *name) {
    if (!root || !root[0]) return NULL;
    tsm_path path = tsm_join_path(tsm_join_path(root, folder).text, name);
    return path.text[0] == '/' ? dlopen(path.text, MODE) : NULL;
}

/* Of the shared object that holds `address`; empty if that is unknown. */
static tsm_path folder_of(const void *address) {
    tsm_path path = {""};
    Dl_info object;
    const char *slash = address && dladdr(address, &object) ? strrchr(object.dli_fname, '/') : NULL;
    if (slash) {
        int length = (int)(slash - object.dli_fname);
        snprintf(path.text, sizeof path.text, "%.*s", length, object.dli_fname);
    }
    return path;
}

/* A process holds one library of each name, whoever loaded it. So pip's wheels, which lie beside
 * the Python package, come before the system's: a framework that is imported later will need those.
 */
static void *open_library(const char *name, const char *wheel) {
    static const char anchor = 0;
    tsm_path wheels = tsm_join_path(folder_of(&anchor).text, "../nvidia");
    const char *home = tsm_find_variable(tsm_own_environment(), "CUDA_HOME");
    void *library = dlopen(name, MODE | RTLD_NOLOAD);
    if (!library) library = open_in(wheels.text, "cu13/lib", name);
    if (!library) library = open_in(wheels.text, wheel, name);
    if (!library) library = open_in(home, "lib64", name);
    if (!library) library = open_in(home, "lib", name);
    if (!library) library = dlopen(name, MODE);
    return library ? library : open_in("/usr/local/cuda", "lib64", name);
}

/* NVRTC and cuDNN open parts of themselves by name, which fails in a folder that the loader does
 * not search, unless the part is loaded already. */
static bool open_part(void *library, const char *symbol, const char *name) {
    return open_in(folder_of(dlsym(library, symbol)).text, ".", name) || dlopen(name, MODE);
}

/* ---- The libraries ---- */

tsm_status tsm_load_cuda(tsm_cuda_api *api, tsm_error *error) {
    void *library = dlopen("libcuda.so.1", MODE);
    if (!library) {
        return tsm_report(error, TSM_UNSUPPORTED, "CUDA needs NVIDIA's driver: %s", dlerror());
    }
    const char *missing = BIND(library, TSM_CUDA_FUNCTIONS, api);
    if (!missing) return TSM_OK;
    return tsm_report(error, TSM_UNSUPPORTED,
                      "NVIDIA's driver lacks %s; it must be one for CUDA 11.4 or later", missing);
}

tsm_status tsm_load_nvrtc(tsm_nvrtc_api *api, int newest, tsm_error *error) {
    for (int version = newest; version >= TSM_OLDEST_CUDA; version--) {
        char name[64];
        snprintf(name, sizeof name, "libnvrtc.so.%d%s", version, version == 11 ? ".2" : "");
        void *library = open_library(name, "cuda_nvrtc/lib");
        int major, minor;
        if (!library || BIND(library, TSM_NVRTC_FUNCTIONS, api) ||
            api->nvrtcVersion(&major, &minor)) {
            continue;
        }
        snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", major, minor);
        open_part(library, "nvrtcVersion", name); /* If NVRTC misses it, it says so. */
        return TSM_OK;
    }
    return tsm_report(
        error, TSM_UNSUPPORTED,
        "CUDA needs NVRTC, and there is no libnvrtc of version %d or earlier, as this "
        "driver and device require; install the CUDA toolkit, name its folder in "
        "CUDA_HOME, or run `pip install 'tensmith[cuda]'`",
        newest);
}

static void *open_cublas(int version) {
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", version);
    return open_library(name, "cublas/lib");
}

bool tsm_load_cublas(tsm_cublas_api *api, int newest) {
    for (int version = newest; version >= TSM_OLDEST_CUDA; version--) {
        void *library = open_cublas(version);
        if (library && !BIND(library, TSM_CUBLAS_FUNCTIONS, api)) return true;
    }
    return false;
}

/* cuDNN aborts the process if it misses a part of itself, or the cuBLAS that it was built for. */
static bool load_cudnn(tsm_cudnn_api *api, int newest, const char *name, const char *part) {
    void *library = open_library(name, "cudnn/lib");
    if (!library || BIND(library, TSM_CUDNN_FUNCTIONS, api) ||
        !open_part(library, "cudnnCreate", part)) {
        return false;
    }
    int version = (int)(api->cudnnGetCudartVersion() / 1000);
    return version <= newest && open_cublas(version);
}

bool tsm_load_cudnn(tsm_cudnn_api *api, int newest) {
    return load_cudnn(api, newest, "libcudnn.so.9", "libcudnn_cnn.so.9") ||
           load_cudnn(api, newest, "libcudnn.so.8", "libcudnn_cnn_train.so.8");
}
