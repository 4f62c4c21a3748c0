/* A node in memory may have an opset of its own, so that a model which is put together from others
 * runs exactly as its parts did. ONNX gives a file one opset for each domain. */
#ifndef TSM_MODEL_UPGRADE_H
#define TSM_MODEL_UPGRADE_H

#include "model/model.h"

/* A model that computes the same, and whose nodes all have its own opsets: the newest that any of
 * them had. A node that cannot be rewritten for that becomes the call of a function, which may
 * import an opset of its own. The caller owns `*unified`, which is often a share of `model`. */
tsm_status tsm_unify_opsets(const tsm_model *model, tsm_model **unified, tsm_error *error);

#endif
