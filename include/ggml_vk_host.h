// Describes the ggml.h on your include path to ggml-vk:
//
//     ggml_vk_set_host(ctx, ggml_vk_this_host());
//
// That ggml must be from August or September 2023, or from July 2025 on.

#ifndef GGML_VK_HOST_H
#define GGML_VK_HOST_H

#include "ggml.h"
#include "ggml_vk.h"

static inline const char *ggml_vk_host_type_name(int type) { return ggml_type_name((enum ggml_type)type); }
static inline const char *ggml_vk_host_op_name(int op) { return ggml_op_name((enum ggml_op)op); }

// Graphs had a fixed size until November 2023.
#ifdef GGML_MAX_NODES

#define GGML_VK_HOST_HAS_2023_OPS true
#define GGML_VK_HOST_FLAGS_AT 0

static inline const char *ggml_vk_host_unary_op_name(int op) {
    switch (op) {
    case GGML_UNARY_OP_ABS: return "ABS";
    case GGML_UNARY_OP_SGN: return "SGN";
    case GGML_UNARY_OP_NEG: return "NEG";
    case GGML_UNARY_OP_STEP: return "STEP";
    case GGML_UNARY_OP_TANH: return "TANH";
    case GGML_UNARY_OP_ELU: return "ELU";
    case GGML_UNARY_OP_RELU: return "RELU";
    case GGML_UNARY_OP_GELU: return "GELU";
    case GGML_UNARY_OP_GELU_QUICK: return "GELU_QUICK";
    case GGML_UNARY_OP_SILU: return "SILU";
    default: return NULL;
    }
}

static inline const char *ggml_vk_host_glu_op_name(int op) {
    (void)op;
    return NULL;
}

static inline int ggml_vk_host_n_nodes(const void *graph) { return ((const struct ggml_cgraph *)graph)->n_nodes; }

static inline const void *const *ggml_vk_host_nodes(const void *graph) {
    return (const void *const *)((const struct ggml_cgraph *)graph)->nodes;
}

#else

#define GGML_VK_HOST_HAS_2023_OPS false
#define GGML_VK_HOST_FLAGS_AT offsetof(struct ggml_tensor, flags)

static inline const char *ggml_vk_host_unary_op_name(int op) { return ggml_unary_op_name((enum ggml_unary_op)op); }
static inline const char *ggml_vk_host_glu_op_name(int op) { return ggml_glu_op_name((enum ggml_glu_op)op); }
static inline int ggml_vk_host_n_nodes(const void *graph) { return ggml_graph_n_nodes((struct ggml_cgraph *)graph); }

static inline const void *const *ggml_vk_host_nodes(const void *graph) {
    return (const void *const *)ggml_graph_nodes((struct ggml_cgraph *)graph);
}

#endif

// The result is static.
static inline const struct ggml_vk_host *ggml_vk_this_host(void) {
    static const struct ggml_vk_host host = {
        GGML_VK_HOST_HAS_2023_OPS,
        offsetof(struct ggml_tensor, type),
        offsetof(struct ggml_tensor, ne),
        offsetof(struct ggml_tensor, nb),
        offsetof(struct ggml_tensor, op),
        offsetof(struct ggml_tensor, op_params),
        GGML_MAX_OP_PARAMS / sizeof(int32_t),
        offsetof(struct ggml_tensor, src),
        GGML_MAX_SRC,
        offsetof(struct ggml_tensor, data),
        GGML_VK_HOST_FLAGS_AT,
        ggml_vk_host_type_name,
        ggml_vk_host_op_name,
        ggml_vk_host_unary_op_name,
        ggml_vk_host_glu_op_name,
        ggml_vk_host_n_nodes,
        ggml_vk_host_nodes,
    };
    return &host;
}

#endif
