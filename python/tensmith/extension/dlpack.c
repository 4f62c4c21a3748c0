/* NumPy imports DLPack tensors of every type that tensmith has but bfloat16. Such a tensor is
 * relabelled as uint16 on its way to NumPy, and viewed as bfloat16 afterwards. An export goes
 * the other way. */
#include "extension.h"

enum { CODE_UNSIGNED = 1, CODE_BFLOAT = 4 };

/* The start of DLPack's tensor, as far as its element type. */
typedef struct {
    void *data;
    int32_t device_type, device_index, rank;
    uint8_t code, bits;
} tensor_start;

/* Since DLPack 1.0, a capsule's tensor follows a header. */
typedef struct {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(void *);
    uint64_t flags;
    tensor_start tensor;
} versioned_start;

static tensor_start *find_tensor(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor")) return PyCapsule_GetPointer(capsule, "dltensor");
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return NULL;
    versioned_start *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    return versioned->major == 1 ? &versioned->tensor : NULL;
}

PyObject *tsm_py_relabel_bfloat16(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tensor_start *tensor = find_tensor(capsule);
    if (!tensor || tensor->code != CODE_BFLOAT || tensor->bits != 16) Py_RETURN_FALSE;
    tensor->code = CODE_UNSIGNED;
    Py_RETURN_TRUE;
}

PyObject *tsm_py_label_bfloat16(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tensor_start *tensor = find_tensor(capsule);
    if (!tensor || tensor->code != CODE_UNSIGNED || tensor->bits != 16) Py_RETURN_FALSE;
    tensor->code = CODE_BFLOAT;
    Py_RETURN_TRUE;
}
