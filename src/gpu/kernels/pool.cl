/* Pools, and the gradient of a maximum pool. An item makes one element. */
#include "gpu/kernels/window.cl"

#define INFINITE ((element)TSM_INFINITY)

ENTRY void pool(TSM_BUFFER(x), TSM_BUFFER(result), tsm_pool_arguments pool) {
    tsm_index number = launch_item();
    if (number >= pool.count) return;
    const TSM_GLOBAL element *x = TSM_AT(element, x) + take(&number, pool.window.features);
    place at = place_of(&pool.window, number, 0);
    element total = pool.is_maximum ? -INFINITE : 0;
    FOR_EACH_TAP(pool.window, at, tap, pixel) {
        element next = x[pixel * pool.window.channels];
        total = pool.is_maximum ? JOIN(tsm_maximum_, T)(total, next) : total + next;
    }
    TSM_AT(element, result)[launch_item()] = total;
}

/* The pixel at which each window has its first maximum or its first NaN; -1 if it is empty. */
ENTRY void find_winners(TSM_BUFFER(x), TSM_BUFFER(winners), tsm_pool_arguments pool) {
    tsm_index number = launch_item(), winner = -1;
    if (number >= pool.count) return;
    const TSM_GLOBAL element *x = TSM_AT(element, x) + take(&number, pool.window.features);
    place at = place_of(&pool.window, number, 0);
    element peak = 0;
    FOR_EACH_TAP(pool.window, at, tap, pixel) {
        element next = x[pixel * pool.window.channels];
        if (winner >= 0 && (next <= peak || peak != peak)) continue;
        winner = pixel;
        peak = next;
    }
    TSM_AT(tsm_index, winners)[launch_item()] = winner;
}

/* Each input gathers from the windows that it won, so nothing is added twice at once. This window
 * is the pool's turned round: it slides over dy. */
ENTRY void unpool(TSM_BUFFER(winners), TSM_BUFFER(dy), TSM_BUFFER(result),
                  tsm_pool_arguments pool) {
    tsm_index number = launch_item();
    if (number >= pool.count) return;
    tsm_index channel = take(&number, pool.window.features);
    place at = place_of(&pool.window, number, 0);
    element total = 0;
    FOR_EACH_TAP(pool.window, at, tap, pixel) {
        tsm_index offset = pixel * pool.window.channels + channel;
        if (TSM_AT(tsm_index, winners)[offset] == number) total += TSM_AT(element, dy)[offset];
    }
    TSM_AT(element, result)[launch_item()] = total;
}
