#include <pthread.h>

#include "expect.h"

static void lists_devices(void) {
  size_t count;
  const char* name;
  EXPECT_OK(treadle_device_count(&count));
  EXPECT_OK(treadle_device_name(0, &name));
  EXPECT(strcmp(name, "cpu") == 0);
  EXPECT_FAILURE(treadle_device_name(count, &name), TREADLE_ERROR_INDEX, "no device");
  EXPECT_OK(treadle_device_find("cpu:0", &name));
  EXPECT(strcmp(name, "cpu") == 0);
  EXPECT_FAILURE(treadle_device_find("cuda:99", &name), TREADLE_ERROR_RUNTIME, "cuda:99");
  EXPECT_FAILURE(treadle_device_find("gpu", &name), TREADLE_ERROR_RUNTIME, "'gpu' is not a device");
}

static void copies_and_describes(void) {
  int16_t values[] = {1, -2, 3, 4, 5, 6};
  treadle_tensor *tensor, *same;
  EXPECT_OK(treadle_tensor_create(values, sizeof values, TREADLE_INT16, (int64_t[]){2, 3}, 2, &tensor));
  values[0] = 9;

  treadle_dtype dtype;
  const int64_t* shape;
  size_t rank, count;
  const char* device;
  char* text;
  EXPECT(treadle_tensor_dtype(tensor, &dtype) == TREADLE_OK && dtype == TREADLE_INT16);
  EXPECT(treadle_tensor_shape(tensor, &shape, &rank) == TREADLE_OK && rank == 2 && shape[0] == 2 && shape[1] == 3);
  EXPECT(treadle_tensor_numel(tensor, &count) == TREADLE_OK && count == 6);
  EXPECT(treadle_tensor_device(tensor, &device) == TREADLE_OK && strcmp(device, "cpu") == 0);
  EXPECT(treadle_tensor_to_string(tensor, &text) == TREADLE_OK && strstr(text, "[ 1, -2,  3]"));
  treadle_string_free(text);

  EXPECT_OK(treadle_tensor_to(tensor, "cpu", &same));
  treadle_tensor_free(tensor);
  EXPECT_VALUES(same, 1, -2, 3, 4, 5, 6);
}

static void keeps_the_bytes_of_every_dtype(void) {
  const unsigned char bytes[16] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
  for (treadle_dtype dtype = TREADLE_BOOL; dtype <= TREADLE_FLOAT8_E8M0FNU; ++dtype) {
    const size_t size = treadle_dtype_size(dtype);
    unsigned char read[16];
    treadle_tensor* scalar;
    EXPECT_OK(treadle_tensor_create(bytes, size, dtype, NULL, 0, &scalar));
    EXPECT(treadle_tensor_read(scalar, dtype, read, size) == TREADLE_OK && size > 0 && memcmp(read, bytes, size) == 0);
    treadle_tensor_free(scalar);
  }
}

static void takes_any_byte_as_a_bool_and_nothing_as_empty(void) {
  treadle_tensor* tensor;
  EXPECT_OK(treadle_tensor_create((uint8_t[]){0, 1, 2, 255}, 4, TREADLE_BOOL, (int64_t[]){4}, 1, &tensor));
  EXPECT_VALUES(tensor, 0, 1, 1, 1);
  EXPECT_OK(treadle_tensor_create(NULL, 0, TREADLE_FLOAT32, (int64_t[]){3, 0}, 2, &tensor));
  EXPECT_OK(treadle_tensor_read(tensor, TREADLE_FLOAT32, NULL, 0));
  treadle_tensor_free(tensor);
}

static void refuses_bad_arguments(void) {
  float data[2] = {0};
  const int64_t two = 2, huge[] = {INT64_MAX, INT64_MAX};
  treadle_tensor* good = FLOATS(1, 2);
  treadle_tensor* made = good;
  EXPECT_FAILURE(treadle_tensor_create(data, 4, TREADLE_FLOAT32, &two, 1, &made), TREADLE_ERROR_VALUE, "has 4 bytes");
  EXPECT(made == NULL);
  EXPECT_FAILURE(treadle_tensor_create(data, 8, 20, &two, 1, &made), TREADLE_ERROR_VALUE, "20 is not a dtype");
  EXPECT_FAILURE(treadle_tensor_create(data, 8, TREADLE_INT8, (int64_t[]){-8}, 1, &made), 1, "negative size");
  EXPECT_FAILURE(treadle_tensor_create(data, 1, TREADLE_INT8, huge, 2, &made), 1, "too many elements");
  EXPECT_FAILURE(treadle_tensor_create(data, 2, TREADLE_INT8, &two, SIZE_MAX, &made), TREADLE_ERROR_VALUE, "limit");
  EXPECT_FAILURE(treadle_tensor_read(good, TREADLE_FLOAT64, data, 8), TREADLE_ERROR_VALUE, "has 8 bytes");
  EXPECT_FAILURE(treadle_set_num_threads(0), TREADLE_ERROR_RUNTIME, "0 is not between");
  EXPECT(treadle_dtype_size(-1) == 0);

  EXPECT_NULL_REFUSED(treadle_tensor_create(NULL, 8, TREADLE_FLOAT32, &two, 1, &made), "data");
  EXPECT_NULL_REFUSED(treadle_tensor_create(data, 8, TREADLE_FLOAT32, NULL, 1, &made), "shape");
  EXPECT_NULL_REFUSED(treadle_tensor_create(data, 8, TREADLE_FLOAT32, &two, 1, NULL), "tensor");
  EXPECT_NULL_REFUSED(treadle_tensor_read(NULL, TREADLE_FLOAT32, data, 8), "tensor");
  EXPECT_NULL_REFUSED(treadle_tensor_read(good, TREADLE_FLOAT32, NULL, 8), "data");
  EXPECT_NULL_REFUSED(treadle_tensor_dtype(good, NULL), "dtype");
  EXPECT_NULL_REFUSED(treadle_tensor_shape(good, NULL, NULL), "shape");
  EXPECT_NULL_REFUSED(treadle_tensor_to(good, NULL, &made), "device");
  EXPECT_NULL_REFUSED(treadle_device_count(NULL), "count");
  treadle_tensor_free(NULL);
  treadle_string_free(NULL);
  treadle_tensor_free(good);
}

static void* fails_on_its_own(void* unused) {
  EXPECT(strcmp(treadle_last_error(), "") == 0);
  EXPECT_NULL_REFUSED(treadle_device_name(0, NULL), "name");
  return unused;
}

static void keeps_a_message_for_each_thread(void) {
  pthread_t thread;
  EXPECT_NULL_REFUSED(treadle_device_count(NULL), "count");
  EXPECT(pthread_create(&thread, NULL, fails_on_its_own, NULL) == 0 && pthread_join(thread, NULL) == 0);
  EXPECT_OK(treadle_synchronize());
  EXPECT(strcmp(treadle_last_error(), "`count` is null") == 0);
}

static void cuts_a_long_message_between_characters(void) {
  char device[6001] = {0};
  const char* name;
  for (int i = 0; i < 2000; ++i) memcpy(device + 3 * i, "€", sizeof "€");
  for (int skipped = 0; skipped < 3; ++skipped) {
    memset(device, 'x', 3);
    EXPECT(treadle_device_find(device + skipped, &name) == TREADLE_ERROR_RUNTIME);
    EXPECT(strcmp(treadle_last_error() + strlen(treadle_last_error()) - 3, "€") == 0);
  }
}

int main(void) {
  lists_devices();
  copies_and_describes();
  keeps_the_bytes_of_every_dtype();
  takes_any_byte_as_a_bool_and_nothing_as_empty();
  refuses_bad_arguments();
  keeps_a_message_for_each_thread();
  cuts_a_long_message_between_characters();
  return 0;
}
