/* The model "${name}", compiled by graphkiln for ${machine}.
 * Link its object file with ${libraries}.
 *
 * Inputs, with ? for an extent that each call chooses:
${inputs}
 * Outputs:
${outputs}
 */
#ifndef GRAPHKILN_MODEL_${name}_H
#define GRAPHKILN_MODEL_${name}_H

#include <stdint.h>

#ifdef _MSC_VER
#pragma comment(lib, "legacy_stdio_definitions") /* for snprintf */
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef GRAPHKILN_TENSOR_DEFINED
#define GRAPHKILN_TENSOR_DEFINED
/* Dense, in row-major order. */
typedef struct graphkiln_tensor {
    const void *data;
    int64_t rank;
    int64_t shape[${max_rank}];
} graphkiln_tensor;
#endif

#define ${NAME}_INPUT_COUNT ${input_count}
#define ${NAME}_OUTPUT_COUNT ${output_count}

/* The working memory of one call at a time. Give each calling thread its own; they share the weights. */
typedef struct ${name}_context ${name}_context;

/* With 0 threads, a call uses the cores that the process may run on. Returns NULL if memory runs out. */
${name}_context *${name}_create(int threads);

/* Returns 0, or one of TensorFlow's error codes: 1 cancelled, 3 invalid argument, 8 out of memory, and so on.
 * The outputs' data belong to the context and last until its next call, which may take them as inputs. */
int ${name}_run(${name}_context *context, const graphkiln_tensor *inputs, graphkiln_tensor *outputs);

/* Why the last call failed, or "". */
const char *${name}_error(const ${name}_context *context);

/* Stops a loop of the call now running. Safe from another thread and from a signal handler. */
void ${name}_cancel(${name}_context *context);

/* Frees the context, and ends the worker threads unless another call is using them. Takes NULL too. */
void ${name}_destroy(${name}_context *context);

#ifdef __cplusplus
}
#endif
#endif
