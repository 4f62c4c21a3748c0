/* How a nest's iterations are shared among work-items.
 *
 * Each point of the axes that are not reduced goes to a team, and neighbouring teams touch
 * neighbouring elements. In a nest that reduces, a team walks one chunk of the reduced axis, and
 * its lanes take the elements in turn. The lanes depend on the nest alone, and so do the results.
 */
#ifndef TSM_GPU_SPACE_H
#define TSM_GPU_SPACE_H

#include "gpu/driver.h"

/* The columns of a tile. Its rows fill a group. */
#define TSM_GPU_TILE_COLUMNS 32

typedef struct {
    int64_t strides[TSM_MAX_RANK]; /* Along the teams' axes. */
    int64_t step;                  /* Along the reduced axis. */
} tsm_gpu_walk;

typedef struct {
    int rank; /* At least 1. */
    int64_t extents[TSM_MAX_RANK];
    tsm_gpu_walk *walks; /* For each access. */
    int64_t length;      /* Of the reduced axis; 0 if there is none. */
    int64_t teams;       /* For all of the chunks. */
    int lanes;           /* 1, or a power of two from 16 to the group's size. */
    bool is_tiled; /* A group is a tile of the last two axes, since a load runs down the rows. */
    bool is_wide;  /* Positions need 64 bits. */
    tsm_gpu_grid grid;
} tsm_gpu_space;

/* `arena` escapes when it runs out. There may be more groups than a launch can have. */
void tsm_gpu_share_nest(tsm_gpu_space *space, tsm_arena *arena, const tsm_gpu_facts *facts,
                        const tsm_nest *nest);

#endif
