/* Turns a model with a loss into the model of one training step, in which everything that changes
 * from step to step is an initializer, for a session to make a variable of.
 *
 * The names that this adds all hold an "@": "X@gradient" belongs to X, and "@steps" to the whole.
 */
#ifndef TSM_BUILDER_TRAINING_H
#define TSM_BUILDER_TRAINING_H

#include "lower/update.h"
#include "model/edit.h"

/* ---- flatten.c ---- */

/* The start of an edit, after which every weight is in the main graph, and no function has a layer
 * with modes. Doing it again changes nothing. */
void tsm_flatten_for_training(tsm_editor *editor);

/* ---- layers.c ---- */

typedef TSM_LIST(tsm_variable) tsm_statistics_list;

typedef struct {
    tsm_layer_mode batch_norm, dropout;
    tsm_statistics_list statistics; /* Those that the caller updates, and then those added here. */
} tsm_layers;

/* An edit that flattens the model and puts its layers into their modes. It also gives each
 * parameter and each statistic an initializer of its own, under a name that does not depend on the
 * modes. Doing it again changes nothing. `layers` is a tsm_layers. */
void tsm_set_layer_modes(tsm_editor *editor, void *layers);

/* ---- weights.c ---- */

typedef struct {
    const tsm_model_tensor *stored;
    int optimizer;
    int clipping;  /* -1 if it has none. */
    int first_use; /* The number of the first node that reads it. Its gradient is whole there. */
    bool is_only_looked_up; /* By Gather nodes, along its first axis. */
} tsm_trained_weight;

typedef TSM_LIST(tsm_trained_weight) tsm_trained_weights;

/* In the model's order. The options have been read: see tsm_training. */
tsm_trained_weights tsm_choose_weights(tsm_editor *editor, const tsm_trainer_options *options,
                                       tsm_statistics_list statistics);

/* ---- optimizer.c ---- */

enum { TSM_SETTING_COUNT = TSM_UPDATE_SCALE - TSM_UPDATE_SETTINGS };

/* Reads as much of the struct as the caller's version has, and checks it. */
tsm_status tsm_read_optimizer(const tsm_optimizer *given, tsm_optimizer *optimizer,
                              tsm_error *error);

/* These take one of Update's inputs: any but the scale, and then a setting. */
const char *tsm_update_input_name(int input);
bool tsm_optimizer_uses(const tsm_optimizer *optimizer, int input);
double tsm_optimizer_setting(const tsm_optimizer *optimizer, int input);

/* Appends one weight's update. `names` has one for all that the optimizer uses. The next value
 * of the weight, and of each state, is named by adding "@updated". */
void tsm_add_update(tsm_editor *editor, const tsm_optimizer *optimizer, const char *const *names);

/* Appends a float64 scalar input that a run may leave out. */
void tsm_add_optional_number(tsm_editor *editor, const char *name, double fallback);

/* ---- training.c ---- */

typedef struct {
    tsm_tensor value;               /* The trainer gives it memory. */
    const tsm_model_tensor *stored; /* What it starts as. NULL: zeros, or a master's weight. */
    const char *alias;              /* Its name in the step's model, if that is another. */
    tsm_state_role role;
    bool is_private, is_accumulator;
    bool may_differ; /* Between ranks: it has been set since they last agreed on it. */
    int master;      /* Of a 16-bit weight, the index of its float32 variable; otherwise -1. */
    /* What replaces it after a batch that ends in an update, and after any other. May be NULL. */
    const char *on_update, *on_accumulation;
} tsm_training_variable;

/* The first variables are these scalars. Only the loss is written by the model. */
enum {
    TSM_LOSS,         /* float64 */
    TSM_LOSS_SCALE,   /* float64 */
    TSM_SEED,         /* uint64 */
    TSM_STEPS,        /* int64, like the rest: updates so far. */
    TSM_BATCHES,      /* So far. It numbers the random draws. */
    TSM_ACCUMULATED,  /* Batches since the last update. */
    TSM_STEADY_STEPS, /* Since the loss scale last changed. */
    TSM_PROGRESS_COUNT
};

typedef struct {
    tsm_optimizer optimizer;
    int settings[TSM_SETTING_COUNT]; /* Each one's variable, or -1. */
    /* Decay that is added to the gradient costs a pass over the weights. So it is no variable but
     * this optional input, and a plan that is not given it does without. May be NULL. */
    const char *decay_input;
} tsm_training_group;

/* With several ranks, a step is two runs. The first is given the batch and "@share", which is how
 * much that counts, and 1 on average. It gives "@checked" and each of these. The second is given
 * only their sums over the ranks, and makes all of the updates. */
typedef struct {
    const char *name; /* In the first run. */
    tsm_tensor sum;   /* The second run's input, with no memory yet. */
    /* NULL unless this is a table that is sent by its rows. The first run then gives some rows, and
     * as `indices` which row of the table each adds to. The second takes some rows, and as `slots`
     * which of them each row of the table is. */
    const char *indices, *slots;
} tsm_summand;

typedef TSM_LIST(tsm_summand) tsm_summands;

typedef struct {
    /* Whole and checked, with a loss, and with optimizers that tsm_read_optimizer() gave. */
    const tsm_trainer_options *options;
    tsm_statistics_list statistics;
    int rank_count;

    /* The results, in the new model's arena. */
    TSM_LIST(tsm_training_variable) variables;
    tsm_training_group *groups;
    /* Whole gradients in the order that they are finished in, and then the loss and statistics. */
    tsm_summands dense;
    int gradient_count; /* Among those. */
    tsm_summands tables;
} tsm_training;

/* An edit of a model whose layers are in their modes. `training` is a tsm_training. */
void tsm_add_training(tsm_editor *editor, void *training);

#endif
