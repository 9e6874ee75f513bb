// Makes all the updates of a message in one call: gathers each batch, runs the compiled update on it, and keeps its
// outputs. loop.py describes the arguments. Torch's functions come as pointers, so this builds in an instant.

#include <chrono>
#include <cstdint>
#include <cstring>
#include <vector>

using Handle = void*;  // a tensor, in AOTInductor's C interface

struct Column {
  const char* windows;  // all of the message's
  char* batch;          // the memory of the update's input
  int64_t window_bytes;
  int64_t is_validity;  // whether padding gets zeros here
};

struct Output {
  char* table;  // has a row for each update
  int64_t row_bytes;
  double limit;  // for a float32 scalar; infinite for any other
};

struct Update {
  void* container;
  int32_t (*run)(void*, Handle*, size_t, Handle*, size_t, void*, void*);
  int32_t (*share)(Handle, Handle*);
  int32_t (*data_of)(Handle, void**);
  int32_t (*release)(Handle);
  const Handle* inputs;
  int64_t input_count;
  int64_t column_count;
  int64_t output_count;
  int64_t batch_size;
};

static void gather(const Column& column, const int64_t* chosen, int64_t batch_size, int64_t windows) {
  const int64_t bytes = column.window_bytes;
  for (int64_t row = 0; row < batch_size; ++row) {
    const bool is_padding = chosen[row] < 0;
    if (is_padding && column.is_validity) {
      std::memset(column.batch + row * bytes, 0, bytes);
    } else {
      const int64_t window = is_padding ? windows + chosen[row] : chosen[row];
      std::memcpy(column.batch + row * bytes, column.windows + window * bytes, bytes);
    }
  }
}

// Goes on from update `first`, until `count` are made, a metric is over its limit, or `seconds` have passed. Gives the
// number made so far, or -1 if torch failed. A null `order` takes the windows as they lie.
extern "C" int64_t run_updates(
    const Update* update, const Column* columns, const Output* outputs, const int64_t* order, int64_t windows,
    int64_t first, int64_t count, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  const int64_t batch_size = update->batch_size;
  std::vector<Handle> given(update->input_count);
  std::vector<Handle> results(update->output_count);
  for (int64_t number = first; number < count; ++number) {
    for (int64_t index = 0; index < update->column_count; ++index) {
      const Column& column = columns[index];
      const int64_t batch_bytes = batch_size * column.window_bytes;
      if (!batch_bytes) continue;
      if (order) {
        gather(column, order + number * batch_size, batch_size, windows);
      } else {
        std::memcpy(column.batch, column.windows + number * batch_bytes, batch_bytes);
      }
    }
    for (size_t index = 0; index < given.size(); ++index) {  // the update frees the handles that it is given
      if (update->share(update->inputs[index], &given[index])) return -1;
    }
    if (update->run(update->container, given.data(), given.size(), results.data(), results.size(), nullptr, nullptr)) {
      return -1;
    }
    bool is_over_limit = false;
    for (size_t index = 0; index < results.size(); ++index) {
      const Output& output = outputs[index];
      void* data = nullptr;
      if (update->data_of(results[index], &data)) return -1;
      if (output.row_bytes) std::memcpy(output.table + number * output.row_bytes, data, output.row_bytes);
      if (output.row_bytes == sizeof(float) && *static_cast<float*>(data) > output.limit) is_over_limit = true;
      if (update->release(results[index])) return -1;
    }
    if (is_over_limit || std::chrono::steady_clock::now() >= deadline) return number + 1;
  }
  return count;
}
