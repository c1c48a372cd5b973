/* A model compiled by cinn_py for $target. Link with its object file and -lpthread -lm.
 *
 *     ${name}_session session = {0};
 *     ${name}_tensor input = {pixels, {1, 3, 224, 224}}, output;
 *     if (${name}_run(&session, &input, &output) != 0) puts(session.error);
 *     else free(output.data);
 *     ${name}_close(&session);
 */
#ifndef ${NAME}_CINN_H
#define ${NAME}_CINN_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { ${NAME}_INPUTS = $input_count, ${NAME}_OUTPUTS = $output_count, ${NAME}_STATES = $state_count };
enum { ${NAME}_MAX_RANK = $max_rank };

/* Row-major elements with no gaps. */
typedef struct {
    void *data;
    int64_t shape[${NAME}_MAX_RANK];
} ${name}_tensor;

/* An extent of -1 is free. */
typedef struct {
    const char *name, *dtype;
    int element_bytes, rank;
    int64_t shape[${NAME}_MAX_RANK];
    int is_sized_by_data;
    int is_updated; /* a run writes into this input */
} ${name}_spec;

/* The inputs, the outputs, and then the state. */
static const ${name}_spec ${name}_specs[] = {
$specs
};

/* Start with zeros. It keeps its working memory and the model's state between runs; give each calling thread its own. */
typedef struct {
    int threads; /* how many work on a run, up to $max_threads; 0 counts as 1 */
    char error[1024];
    void *arena;
    int64_t arena_bytes;
    void *state[1 + ${NAME}_STATES]; /* each is NULL until the first run or reset */
} ${name}_session;

/* Gives 0 and fills `outputs`, whose data the caller must free, or gives -1 and explains in `session->error`. */
static inline int ${name}_run(${name}_session *session, const ${name}_tensor *inputs, ${name}_tensor *outputs);

/* Give the state its initial values, or those of another session. They fail like a run, for lack of memory. */
static inline int ${name}_reset_state(${name}_session *session);
static inline int ${name}_copy_state(${name}_session *session, const ${name}_session *source);

/* Frees the working memory and the state. */
static inline void ${name}_close(${name}_session *session);

/* ---- The rest is private. ---- */

void ${name}_cinn_prepare(void *context, void **buffers);
void ${name}_cinn_run(void *context, void **buffers);
void ${name}_cinn_call(void (*entry)(void *, void **), void **buffers, int64_t threads, int64_t outcome[3]);
extern const unsigned char ${name}_cinn_constants[];

static inline int ${name}_refuse(${name}_session *session, const char *tensor, const char *problem) {
    snprintf(session->error, sizeof session->error, "%s %s", tensor, problem);
    return -1;
}

static inline int ${name}_enter(${name}_session *session, void (*entry)(void *, void **), void **buffers) {
    static const char *const faults[] = {
$faults
    };
    int64_t outcome[3];
    int threads = session->threads < 1 ? 1 : session->threads > $max_threads ? $max_threads : session->threads;
    char *at = session->error, *last = at + sizeof session->error - 24; /* leaves room for a number */
    ${name}_cinn_call(entry, buffers, threads, outcome);
    for (const char *text = faults[outcome[0]]; *text && at < last; text++) {
        if (*text == 1 || *text == 2) /* these stand for the value and the extent */
            at += snprintf(at, 24, "%lld", (long long)outcome[(int)*text]);
        else
            *at++ = *text;
    }
    *at = 0;
    return outcome[0] ? -1 : 0;
}

static inline void *${name}_allocate(int64_t bytes) {
    return bytes < 0 || bytes > INT64_MAX / 2 ? NULL : aligned_alloc($alignment, (size_t)(bytes / $alignment + 1) * $alignment);
}

static inline int ${name}_overlaps_another(const ${name}_tensor *inputs, int target) {
    uintptr_t starts[1 + ${NAME}_INPUTS], ends[1 + ${NAME}_INPUTS];
    for (int i = 0; i < ${NAME}_INPUTS; i++) {
        uintptr_t bytes = (uintptr_t)${name}_specs[i].element_bytes;
        for (int axis = 0; axis < ${name}_specs[i].rank; axis++) bytes *= (uintptr_t)inputs[i].shape[axis];
        starts[i] = bytes ? (uintptr_t)inputs[i].data : 0;
        ends[i] = starts[i] + bytes;
    }
    for (int i = 0; i < ${NAME}_INPUTS; i++)
        if (i != target && starts[i] < ends[target] && starts[target] < ends[i]) return 1;
    return 0;
}

static inline void ${name}_close(${name}_session *session) {
    free(session->arena);
    session->arena = NULL;
    session->arena_bytes = 0;
    for (int i = 0; i < ${NAME}_STATES; i++) {
        free(session->state[i]);
        session->state[i] = NULL;
    }
}

static inline int ${name}_copy_state(${name}_session *session, const ${name}_session *source) {
    /* An initial value goes on with zeros. */
    static const struct { size_t bytes, given; const char *initial; } states[] = {
$states
        {0, 0, ""}
    };
    for (int i = 0; i < ${NAME}_STATES; i++) {
        if (!session->state[i] && !(session->state[i] = ${name}_allocate((int64_t)states[i].bytes))) {
            ${name}_close(session);
            return ${name}_refuse(session, "the state", "cannot be allocated");
        }
        if (source && source->state[i]) {
            memmove(session->state[i], source->state[i], states[i].bytes);
        } else {
            memset(session->state[i], 0, states[i].bytes);
            memcpy(session->state[i], states[i].initial, states[i].given);
        }
    }
    return 0;
}

static inline int ${name}_reset_state(${name}_session *session) { return ${name}_copy_state(session, NULL); }

static inline int ${name}_run(${name}_session *session, const ${name}_tensor *inputs, ${name}_tensor *outputs) {
    const ${name}_spec *output_specs = ${name}_specs + ${NAME}_INPUTS, *state_specs = output_specs + ${NAME}_OUTPUTS;
    int64_t settings[] = {$settings};
    int64_t sizes[1 + (${NAME}_INPUTS + ${NAME}_STATES + ${NAME}_OUTPUTS) * ${NAME}_MAX_RANK], *size = sizes + 1;
    int64_t descriptors[${NAME}_OUTPUTS][1 + ${NAME}_MAX_RANK];
    void *buffers[3 + ${NAME}_INPUTS + ${NAME}_STATES + ${NAME}_OUTPUTS] = {settings, sizes};
    int status = 0;

    memset(outputs, 0, ${NAME}_OUTPUTS * sizeof *outputs);
    for (int i = 0; i < ${NAME}_INPUTS; i++)
        for (int axis = 0; axis < ${name}_specs[i].rank; axis++)
            if (inputs[i].shape[axis] < 0) return ${name}_refuse(session, ${name}_specs[i].name, "has a negative extent");
    if (${name}_enter(session, ${name}_cinn_prepare, buffers)) return -1;
    for (int i = 0; i < ${NAME}_INPUTS; i++) {
        for (int axis = 0; axis < ${name}_specs[i].rank; axis++)
            if (inputs[i].shape[axis] != *size++) return ${name}_refuse(session, ${name}_specs[i].name, "has the wrong shape");
        buffers[3 + i] = inputs[i].data;
    }
    for (int i = 0; i < ${NAME}_INPUTS; i++)
        if (${name}_specs[i].is_updated && ${name}_overlaps_another(inputs, i))
            return ${name}_refuse(session, ${name}_specs[i].name, "is updated in place, but overlaps another input");
    if (!session->state[0] && ${name}_reset_state(session)) return -1;
    for (int i = 0; i < ${NAME}_STATES; i++) {
        size += state_specs[i].rank;
        buffers[3 + ${NAME}_INPUTS + i] = session->state[i];
    }

    if (!session->arena || sizes[0] < 0 || sizes[0] > session->arena_bytes) {
        free(session->arena);
        if (!(session->arena = ${name}_allocate(sizes[0]))) return ${name}_refuse(session, "the arena", "cannot be allocated");
        session->arena_bytes = sizes[0];
    }
    buffers[1] = (void *)${name}_cinn_constants;
    buffers[2] = session->arena;
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) {
        int64_t bytes = output_specs[i].element_bytes;
        for (int axis = 0; axis < output_specs[i].rank; axis++) {
            outputs[i].shape[axis] = *size++;
            if (outputs[i].shape[axis] < 0 || __builtin_mul_overflow(bytes, outputs[i].shape[axis], &bytes)) bytes = -1;
        }
        if (!output_specs[i].is_sized_by_data && !(outputs[i].data = ${name}_allocate(bytes)))
            status = ${name}_refuse(session, output_specs[i].name, "cannot be allocated");
        buffers[3 + ${NAME}_INPUTS + ${NAME}_STATES + i] = output_specs[i].is_sized_by_data ? descriptors[i] : outputs[i].data;
    }

    if (status == 0) status = ${name}_enter(session, ${name}_cinn_run, buffers);
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) {
        if (status != 0) {
            free(outputs[i].data);
            outputs[i].data = NULL;
        } else if (output_specs[i].is_sized_by_data) { /* the run has allocated it */
            outputs[i].data = (void *)(intptr_t)descriptors[i][0];
            memcpy(outputs[i].shape, descriptors[i] + 1, (size_t)output_specs[i].rank * sizeof(int64_t));
        }
    }
    return status;
}

#ifdef __cplusplus
}
#endif
#endif
