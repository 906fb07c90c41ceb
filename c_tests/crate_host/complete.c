// complete MODEL PROMPT TOKENS: prints the likeliest continuation.

#include <string.h>

#include "../check.h"
#include "llama.h"

enum { CONTEXT = 256 };

int main(int count, char **arguments) {
    CHECK(count == 4);
    ggml_backend_load_all();
    struct llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    CHECK(model);
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = CONTEXT;
    struct llama_context *context = llama_init_from_model(model, settings);
    CHECK(context);
    const struct llama_vocab *vocabulary = llama_model_get_vocab(model);
    struct llama_sampler *greedy = llama_sampler_init_greedy();

    llama_token tokens[CONTEXT];
    int unseen = llama_tokenize(vocabulary, arguments[2], (int)strlen(arguments[2]), tokens, CONTEXT, true, false);
    for (int left = atoi(arguments[3]); left > 0; left--, unseen = 1) {
        CHECK(llama_decode(context, llama_batch_get_one(tokens, unseen)) == 0);
        tokens[0] = llama_sampler_sample(greedy, context, -1);
        char piece[256];
        printf("%.*s", llama_token_to_piece(vocabulary, tokens[0], piece, sizeof piece, 0, false), piece);
    }
    llama_sampler_free(greedy);
    llama_free(context);
    llama_model_free(model);
}
