#include <pthread.h>

#include "expect.h"

enum { kThreads = 8, kCallsOfEach = 500 };

static treadle_program* load(const char* path) {
  treadle_program* program;
  EXPECT_OK(treadle_program_load(path, NULL, &program));
  return program;
}

static void expect_product(const treadle_program* linear, float x, float y) {
  treadle_tensor* input = FLOATS(x, y);
  treadle_tensor* output;
  EXPECT_OK(treadle_program_run(linear, &input, 1, &output, 1));
  treadle_tensor_free(input);
  EXPECT_VALUES(output, x + 2 * y, 3 * x + 4 * y);
}

static void moves_to_each_device(void) {
  treadle_program* linear = load("programs/linear");
  size_t count;
  EXPECT_OK(treadle_device_count(&count));
  while (count-- > 0) {
    const char *wanted, *device;
    EXPECT_OK(treadle_device_name(count, &wanted));
    EXPECT_OK(treadle_program_to(linear, wanted));
    EXPECT(treadle_program_device(linear, &device) == TREADLE_OK && strcmp(device, wanted) == 0);
    expect_product(linear, 10, 100);
  }
  EXPECT_FAILURE(treadle_program_to(linear, "cuda:99"), TREADLE_ERROR_RUNTIME, "cuda:99");
  expect_product(linear, 10, 100);
  treadle_program_free(linear);
}

static void describes_and_runs_several_inputs_and_outputs(void) {
  treadle_program* pair = load("programs/pair");
  size_t count, rank;
  const char* name;
  treadle_dtype dtype;
  const int64_t* shape;
  char* text;
  EXPECT(treadle_program_input_count(pair, &count) == TREADLE_OK && count == 2);
  EXPECT(treadle_program_output_count(pair, &count) == TREADLE_OK && count == 2);
  EXPECT_OK(treadle_program_input(pair, 0, &name, &dtype, &shape, &rank));
  EXPECT(strlen(name) > 0 && dtype == TREADLE_FLOAT32 && rank == 2 && shape[0] == 2 && shape[1] == 3);
  EXPECT(treadle_program_output(pair, 1, NULL, &dtype, NULL, NULL) == TREADLE_OK && dtype == TREADLE_INT64);
  EXPECT_FAILURE(treadle_program_input(pair, 2, NULL, NULL, NULL, NULL), TREADLE_ERROR_INDEX, "only 2");
  EXPECT(treadle_program_to_string(pair, &text) == TREADLE_OK && strstr(text, "mul"));
  treadle_string_free(text);

  treadle_tensor *inputs[2], *outputs[2];
  EXPECT_OK(treadle_tensor_create((float[]){1, 2, 3, 4, 5, 6}, 24, TREADLE_FLOAT32, shape, 2, &inputs[0]));
  EXPECT_OK(treadle_tensor_create((int64_t[]){1, 10, 100}, 24, TREADLE_INT64, shape + 1, 1, &inputs[1]));
  treadle_tensor* swapped[] = {inputs[1], inputs[0]};
  EXPECT_FAILURE(treadle_program_run_named(pair, (const char*[]){"input_1", "ids"}, swapped, 2, outputs, 2),
                 TREADLE_ERROR_TYPE, "no input 'ids'");
  EXPECT_NULL_REFUSED(treadle_program_run_named(pair, NULL, swapped, 2, outputs, 2), "names");
  EXPECT_OK(treadle_program_run_named(pair, (const char*[]){"input_1", "input_0"}, swapped, 2, outputs, 2));
  // The outputs are still pending.
  treadle_program_free(pair);
  treadle_tensor_free(inputs[0]);
  treadle_tensor_free(inputs[1]);
  EXPECT_VALUES(outputs[0], 1, 20, 300, 4, 50, 600);
  EXPECT_VALUES(outputs[1], 2, 11, 101);
}

static void opens_what_pytorch_traced(void) {
  treadle_program* bert = load("programs/torchscript_bert.pt");
  const char* name;
  treadle_dtype dtype;
  EXPECT_OK(treadle_program_input(bert, 1, &name, &dtype, NULL, NULL));
  EXPECT(strcmp(name, "mask") == 0 && dtype == TREADLE_INT64);
  EXPECT(treadle_program_output(bert, 0, NULL, &dtype, NULL, NULL) == TREADLE_OK && dtype == TREADLE_ANY_DTYPE);
  treadle_program_free(bert);
}

static void saves(void) {
  treadle_program* linear = load("programs/linear");
  EXPECT_OK(treadle_program_save(linear, "programs/modèle sauvé"));
  treadle_program_free(linear);
  linear = load("programs/modèle sauvé");
  expect_product(linear, 10, 100);
  treadle_program_free(linear);
  EXPECT(remove("programs/modèle sauvé") == 0);
}

static void refuses_bad_arguments(void) {
  treadle_program* linear = load("programs/linear");
  treadle_program* other = linear;
  EXPECT_FAILURE(treadle_program_load("programs/absent", NULL, &other), TREADLE_ERROR_FILE_NOT_FOUND, "absent");
  EXPECT(other == NULL);
  EXPECT(treadle_program_load("CMakeCache.txt", NULL, &other) && strstr(treadle_last_error(), "CMakeCache.txt"));
  EXPECT_FAILURE(treadle_program_load("programs/linear", "cuda:99", &other), TREADLE_ERROR_RUNTIME, "cuda:99");
  EXPECT_NULL_REFUSED(treadle_program_load(NULL, NULL, &other), "path");

  treadle_tensor* inputs[] = {FLOATS(1, 2, 3), NULL};
  treadle_tensor* outputs[] = {inputs[0], inputs[0]};
  EXPECT(treadle_program_run(linear, inputs, 1, outputs, 1) && strstr(treadle_last_error(), "[3]") && !outputs[0]);
  EXPECT(treadle_program_run(linear, NULL, 0, outputs, 1) && strstr(treadle_last_error(), "input"));
  EXPECT_FAILURE(treadle_program_run(linear, inputs, 1, outputs, 2), TREADLE_ERROR_VALUE, "has 1 outputs");
  EXPECT_NULL_REFUSED(treadle_program_run(linear, inputs, 2, outputs, 1), "inputs[1]");
  EXPECT_NULL_REFUSED(treadle_program_run(linear, inputs, 1, NULL, 1), "outputs");
  EXPECT_NULL_REFUSED(treadle_program_run(NULL, inputs, 1, outputs, 1), "program");
  treadle_tensor_free(inputs[0]);
  treadle_program_free(NULL);
  treadle_program_free(linear);
}

struct Client {
  const treadle_program* linear;
  int number;
  pthread_t thread;
};

static void* call_often(void* argument) {
  const struct Client* client = argument;
  for (int i = 0; i < kCallsOfEach; ++i) expect_product(client->linear, (float)client->number, (float)i);
  return NULL;
}

static void serves_eight_threads(void) {
  treadle_program* linear = load("programs/linear");
  struct Client clients[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    clients[i] = (struct Client){.linear = linear, .number = i};
    EXPECT(pthread_create(&clients[i].thread, NULL, call_often, &clients[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) EXPECT(pthread_join(clients[i].thread, NULL) == 0);
  treadle_program_free(linear);
}

int main(void) {
  moves_to_each_device();
  describes_and_runs_several_inputs_and_outputs();
  opens_what_pytorch_traced();
  saves();
  refuses_bad_arguments();
  serves_eight_threads();
  return 0;
}
