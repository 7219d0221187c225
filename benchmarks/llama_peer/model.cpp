// Quantizes and runs a whole model with llama.cpp's own library, for ctypes to call.
#include <llama.h>

#include <cstdio>
#include <map>
#include <string>

namespace {

void start() {
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  llama_backend_init();
}

}  // namespace

// With `pure`, every block has the named type and the head Q6_K. Without, llama.cpp
// chooses each tensor's type, as llama-quantize does.
extern "C" bool quantize_model(const char* from, const char* to, const char* type,
                               bool pure, const llama_model_imatrix_data* importance) {
  start();
  const std::map<std::string, llama_ftype> types = {
      {"Q2_K", LLAMA_FTYPE_MOSTLY_Q2_K},
      {"Q4_0", LLAMA_FTYPE_MOSTLY_Q4_0},
      {"IQ4_NL", LLAMA_FTYPE_MOSTLY_IQ4_NL}};
  llama_model_quantize_params settings = llama_model_quantize_default_params();
  settings.ftype = types.at(type);
  settings.imatrix = importance;
  settings.pure = pure;
  if (pure) settings.token_embedding_type = GGML_TYPE_Q6_K;
  return llama_model_quantize(from, to, &settings) == 0;
}

// The context lives until exit.
extern "C" llama_context* open_model(const char* file, int tokens, int threads) {
  start();
  llama_model* model = llama_model_load_from_file(file, llama_model_default_params());
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = tokens;
  settings.n_threads = settings.n_threads_batch = threads;
  return model ? llama_init_from_model(model, settings) : nullptr;
}

// Returns the logits of the last token, or with `all` those of each.
extern "C" const float* feed(llama_context* context, const int64_t* tokens, int count,
                             llama_pos position, bool all) {
  if (position == 0) llama_memory_clear(llama_get_memory(context), false);
  llama_batch_ext* batch = llama_batch_ext_init(context);
  for (int i = 0; i < count; ++i, ++position) {
    const int32_t at = llama_batch_ext_add_token(batch, 0, tokens[i]);
    llama_batch_ext_set_pos(batch, at, &position);
    llama_batch_ext_set_output_logits(batch, at, all || i == count - 1);
  }
  const bool ran = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0;
  llama_batch_ext_free(batch);
  return ran ? llama_get_logits(context) : nullptr;
}
