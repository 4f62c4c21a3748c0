/* Finds the system's C compiler, and runs it without a shell. */
#ifndef TSM_CODEGEN_COMPILER_H
#define TSM_CODEGEN_COMPILER_H

#include <stdatomic.h>

#include "base/text.h"
#include "codegen/host.h"

typedef struct {
    tsm_environment environment;
    tsm_path program;
    TSM_LIST(char *) words; /* The command and its flags, with no files yet. */
    int command_words;
} tsm_compiler;

/* Takes the words of CC, or else the first of cc, gcc and clang that is on the PATH. It starts
 * nothing. TSM_UNSUPPORTED if there is none. */
tsm_status tsm_compiler_find(tsm_compiler *compiler, tsm_arena *arena, tsm_environment environment,
                             tsm_isa isa, tsm_error *error);

/* Appends text that changes whenever the compiler or its flags do. */
void tsm_compiler_identify(const tsm_compiler *compiler, tsm_text *identity);

typedef struct {
    bool is_in_background;
    atomic_bool is_cancelled; /* Another thread may set it, and the compiler is then killed. */
    _Atomic uint64_t starts;
} tsm_compiler_control;

#define TSM_SOURCE_NAME "loops.c"
#define TSM_LIBRARY_NAME "loops.so"

/* Makes the library of the source in `folder`, where all temporary files go too. No process is left
 * when it returns. TSM_UNSUPPORTED quotes the compiler's complaint. */
tsm_status tsm_compiler_run(const tsm_compiler *compiler, tsm_arena *arena, const char *folder,
                            tsm_compiler_control *control, tsm_error *error);

#endif
