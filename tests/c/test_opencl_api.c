/* The driver's own declarations of OpenCL, against Khronos's headers where those are installed. */
#include "check.h"

#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define TSM_OPENCL_IS_DECLARED
#include "gpu/opencl/api.h"

#define CHECK_CONSTANT(name, value) CHECK(CL_##name == (value));
#define CHECK_FUNCTION(result, name, ...) \
    CHECK(_Generic(&cl##name, result(*)(__VA_ARGS__) : true, default : false));

static void constants_have_their_values(void) { TSM_OPENCL_CONSTANTS(CHECK_CONSTANT) }
static void functions_have_their_types(void) { TSM_OPENCL_FUNCTIONS(CHECK_FUNCTION) }

int main(void) {
    RUN(constants_have_their_values);
    RUN(functions_have_their_types);
    return finish();
}
#else
int main(void) {
    puts("Skipped, since CL/cl.h is not installed.");
    return 77;
}
#endif
