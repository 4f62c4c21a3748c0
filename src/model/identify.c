/* Recognises the files that get mistaken for ONNX, so that an error can say what to do. ONNX has no
 * signature of its own, so this is asked only about a file that has failed to load. */
#include <string.h>
#include <strings.h>

#include "model/reader.h"

#define EXPORT_IT "; export the model to ONNX first"
#define UNPACK_IT "a compressed archive; unpack it first"
#define PICKLE "a Python pickle, such as an old PyTorch checkpoint" EXPORT_IT

static const struct {
    size_t offset;
    const char *signature;
    const char *description;
} signatures[] = {
    {0, "version https://git-lfs",
     "a Git LFS pointer; fetch the real file with `git lfs pull`, or download it"},
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint" EXPORT_IT},
    {0, "\x80\2", PICKLE},
    {0, "\x80\3", PICKLE},
    {0, "\x80\4", PICKLE},
    {0, "\x80\5", PICKLE},
    {0, "GGUF", "a GGUF file; look for an ONNX export of the model"},
    {4, "ORTM", "a file in ONNX Runtime's own .ort format; use the .onnx file it was made from"},
    {4, "TFL3", "a TFLite model; convert it to ONNX first"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model" EXPORT_IT},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x1F\x8B", UNPACK_IT},
    {1, "7zXZ", UNPACK_IT},
    {0, "\x28\xB5\x2F\xFD", UNPACK_IT},
    {257, "ustar", "a tar archive; unpack it first"},
};

enum { TEXT_SAMPLE = 512 };

static bool has_at(tsm_span contents, size_t offset, const char *signature) {
    size_t length = strlen(signature);
    return contents.size >= offset + length &&
           memcmp(contents.data + offset, signature, length) == 0;
}

/* It starts with the 64-bit length of a JSON header. */
static bool is_safetensors(tsm_span contents) {
    uint64_t header_bytes;
    if (!has_at(contents, sizeof header_bytes, "{")) return false;
    memcpy(&header_bytes, contents.data, sizeof header_bytes);
    return header_bytes <= UINT32_MAX;
}

static const char *identify_text(tsm_span contents) {
    char sample[TEXT_SAMPLE + 1] = {0};
    for (size_t i = 0; i < contents.size && i < TEXT_SAMPLE; i++) {
        sample[i] = contents.data[i];
        if ((uint8_t)sample[i] < ' ' && (!sample[i] || !strchr("\t\n\r", sample[i]))) return NULL;
    }
    const char *first = sample + strspn(sample, " \t\n\r\xEF\xBB\xBF"); /* A byte order mark. */
    if (strncasecmp(first, "<!doctype html", strlen("<!doctype html")) == 0 ||
        strncasecmp(first, "<html", strlen("<html")) == 0) {
        return "an HTML page; download the file itself, not the page that shows it";
    }
    if (*first == '{' || *first == '[') return "JSON text";
    return "text; only ONNX's binary format can be read";
}

const char *tsm_identify_foreign(tsm_span contents) {
    if (!contents.size) return NULL;
    if (is_safetensors(contents)) {
        return "a safetensors file, which holds weights and no graph" EXPORT_IT;
    }
    for (int i = 0; i < TSM_COUNT_OF(signatures); i++) {
        if (has_at(contents, signatures[i].offset, signatures[i].signature)) {
            return signatures[i].description;
        }
    }
    return identify_text(contents);
}
