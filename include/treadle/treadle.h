#ifndef TREADLE_TREADLE_H
#define TREADLE_TREADLE_H

// Treadle's C interface, for C99 and for any language that can call C. Link with -ltreadle.
//
// Errors.     A function that can fail returns a status, and `treadle_last_error` then says why. Nothing is thrown. A
//             null pointer is refused, unless its description allows it. After a failure, a handle that was asked for
//             is null.
// Ownership.  The caller frees each handle that it is given, once, in any order and on any thread. Freeing null does
//             nothing. No function keeps a pointer that it was passed.
// Threads.    Threads may share tensors and programs, while none of them writes to the tensor or moves the program.
// Text.       Strings are UTF-8 and end with a zero. A device is named as in Python: "cpu", "cuda", "xla:1".
// Gradients.  None is recorded.
// Releases.   Later ones only add functions and constants. Treat a status that you do not know as a failure.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Errors and settings

typedef int32_t treadle_status;
// NOLINTNEXTLINE(performance-enum-size): C has no choice
enum {
  TREADLE_OK = 0,
  TREADLE_ERROR_RUNTIME = 1,  ///< any failure without a status of its own, such as shapes that do not fit
  TREADLE_ERROR_INDEX = 2,
  TREADLE_ERROR_VALUE = 3,  ///< also a null pointer, or a buffer of the wrong size
  TREADLE_ERROR_TYPE = 4,
  TREADLE_ERROR_NOT_IMPLEMENTED = 5,
  TREADLE_ERROR_OUT_OF_MEMORY = 6,
  TREADLE_ERROR_LINALG = 7,
  TREADLE_ERROR_FILE_NOT_FOUND = 8,
  TREADLE_ERROR_IO = 9,
  TREADLE_ERROR_CONNECTION = 10,
  TREADLE_ERROR_INTERRUPTED = 11,
};

/// The message of this thread's latest failure, or "". It is valid until the thread's next failure.
const char* treadle_last_error(void);

/// The library's version, such as "0.2.0".
const char* treadle_version(void);

/// Frees the text from a function whose name ends in `_to_string`.
void treadle_string_free(char* text);

/// The number of threads that one CPU kernel may use.
treadle_status treadle_set_num_threads(int count);
treadle_status treadle_manual_seed(uint64_t seed);

/// Ops are deferred until a result is read. This runs all that are pending, and waits for them.
treadle_status treadle_synchronize(void);

// ---- Devices. Each name that the library gives is valid for the life of the process.

/// Counts the usable devices of this machine. The first is the CPU.
treadle_status treadle_device_count(size_t* count);
treadle_status treadle_device_name(size_t index, const char** name);

/// Gives the full name of a usable device, such as "cuda:0" for "cuda". For any other, it fails with the reason.
treadle_status treadle_device_find(const char* device, const char** name);

// ---- Tensors

typedef int32_t treadle_dtype;
// NOLINTNEXTLINE(performance-enum-size)
enum {
  TREADLE_BOOL = 0,  ///< one byte; any value but 0 is true
  TREADLE_UINT8 = 1,
  TREADLE_INT8 = 2,
  TREADLE_INT16 = 3,
  TREADLE_INT32 = 4,
  TREADLE_INT64 = 5,
  TREADLE_FLOAT16 = 6,
  TREADLE_BFLOAT16 = 7,
  TREADLE_FLOAT32 = 8,
  TREADLE_FLOAT64 = 9,
  TREADLE_COMPLEX64 = 10,  ///< the real part, then the imaginary one
  TREADLE_COMPLEX128 = 11,
  TREADLE_UINT16 = 12,
  TREADLE_UINT32 = 13,
  TREADLE_UINT64 = 14,
  TREADLE_FLOAT8_E4M3FN = 15,
  TREADLE_FLOAT8_E5M2 = 16,
  TREADLE_FLOAT8_E4M3FNUZ = 17,
  TREADLE_FLOAT8_E5M2FNUZ = 18,
  TREADLE_FLOAT8_E8M0FNU = 19,
};

/// The bytes of one element, or 0 if this is no dtype.
size_t treadle_dtype_size(treadle_dtype dtype);

typedef struct treadle_tensor treadle_tensor;

/// Makes a tensor on the CPU from a copy of `data`, whose `bytes` must be exactly its elements, in row-major order.
/// `shape` has `rank` sizes. Either pointer may be null if there is nothing behind it.
treadle_status treadle_tensor_create(const void* data, size_t bytes, treadle_dtype dtype, const int64_t* shape,
                                     size_t rank, treadle_tensor** tensor);
void treadle_tensor_free(treadle_tensor* tensor);

treadle_status treadle_tensor_dtype(const treadle_tensor* tensor, treadle_dtype* dtype);
/// The sizes are valid until the tensor is freed or written to.
treadle_status treadle_tensor_shape(const treadle_tensor* tensor, const int64_t** shape, size_t* rank);
treadle_status treadle_tensor_numel(const treadle_tensor* tensor, size_t* count);
treadle_status treadle_tensor_device(const treadle_tensor* tensor, const char** name);

/// Copies the elements from any device to `data`, converted to `dtype`, in row-major order. `bytes` must be their exact
/// size. It waits for the work that they depend on, so a GPU reports a bad index here.
treadle_status treadle_tensor_read(const treadle_tensor* tensor, treadle_dtype dtype, void* data, size_t bytes);

/// Gives a copy on `device`, or another handle to the same tensor if it is there already.
treadle_status treadle_tensor_to(const treadle_tensor* tensor, const char* device, treadle_tensor** result);

/// The text that Python prints for the tensor.
treadle_status treadle_tensor_to_string(const treadle_tensor* tensor, char** text);

// ---- Programs: models that `jit.trace` has recorded

typedef struct treadle_program treadle_program;

/// If `device` is null, the program goes to the type of device that its weights were traced on, or to the CPU, with a
/// warning on the standard error, where that is missing. A device that is named and absent is an error.
treadle_status treadle_program_load(const char* path, const char* device, treadle_program** program);
void treadle_program_free(treadle_program* program);

/// Writes one file, atomically.
treadle_status treadle_program_save(const treadle_program* program, const char* path);

/// Where it runs.
treadle_status treadle_program_device(const treadle_program* program, const char** name);
/// Moves the weights. No other thread may be using the program.
treadle_status treadle_program_to(treadle_program* program, const char* device);

/// Nested inputs and outputs are flattened, in order.
treadle_status treadle_program_input_count(const treadle_program* program, size_t* count);
treadle_status treadle_program_output_count(const treadle_program* program, size_t* count);

/// The dtype of an input or an output, with a rank of 0, that a TorchScript archive says nothing about.
enum { TREADLE_ANY_DTYPE = -1 };

/// Describes an input or an output as it was traced; other sizes may work too. Pass null for what you do not need. The
/// name and the shape are valid until the program is freed or moved.
treadle_status treadle_program_input(const treadle_program* program, size_t index, const char** name,
                                     treadle_dtype* dtype, const int64_t** shape, size_t* rank);
treadle_status treadle_program_output(const treadle_program* program, size_t index, const char** name,
                                      treadle_dtype* dtype, const int64_t** shape, size_t* rank);

/// Fills `outputs`, which must be another array than `inputs`, with new handles. Both counts must be the program's.
/// Inputs are brought to the program's device, and the outputs return to the first input's.
treadle_status treadle_program_run(const treadle_program* program, treadle_tensor* const* inputs, size_t input_count,
                                   treadle_tensor** outputs, size_t output_count);
/// The same, where `inputs[i]` is the input `names[i]`, in any order. Each input must be named once.
treadle_status treadle_program_run_named(const treadle_program* program, const char* const* names,
                                         treadle_tensor* const* inputs, size_t input_count, treadle_tensor** outputs,
                                         size_t output_count);

/// The inputs, outputs, weights and calls, for people.
treadle_status treadle_program_to_string(const treadle_program* program, char** text);

// ---- Any op by name
//
//     treadle_call* call;                          values, indices = topk(x, 3, dim=1)
//     treadle_call_create("topk", &call);
//     treadle_call_add_tensor(call, NULL, x);
//     treadle_call_add_int(call, NULL, 3);
//     treadle_call_add_int(call, "dim", 1);
//     if (treadle_call_run(call, &count) == TREADLE_OK) treadle_call_result(call, 1, &indices);
//     treadle_call_free(call);

/// An op's name, its arguments and then its results. It is for one thread at a time.
typedef struct treadle_call treadle_call;

/// Ops have Python's names, parameters and defaults: "add", "add_", "linalg.solve", "nn.functional.relu".
treadle_status treadle_call_create(const char* op, treadle_call** call);
void treadle_call_free(treadle_call* call);

/// Each adds an argument, which is positional if `keyword` is null. You need not check these statuses: after a failure
/// in one of them, `treadle_call_run` fails in the same way.
treadle_status treadle_call_add_none(treadle_call* call, const char* keyword);
treadle_status treadle_call_add_bool(treadle_call* call, const char* keyword, int value);
treadle_status treadle_call_add_int(treadle_call* call, const char* keyword, int64_t value);
treadle_status treadle_call_add_float(treadle_call* call, const char* keyword, double value);
/// Also for a device.
treadle_status treadle_call_add_string(treadle_call* call, const char* keyword, const char* value);
treadle_status treadle_call_add_dtype(treadle_call* call, const char* keyword, treadle_dtype value);
treadle_status treadle_call_add_tensor(treadle_call* call, const char* keyword, const treadle_tensor* value);
treadle_status treadle_call_add_ints(treadle_call* call, const char* keyword, const int64_t* values, size_t count);
treadle_status treadle_call_add_floats(treadle_call* call, const char* keyword, const double* values, size_t count);
treadle_status treadle_call_add_tensors(treadle_call* call, const char* keyword, treadle_tensor* const* values,
                                        size_t count);

/// Calls the op, as often as you like. `result_count` may be null.
treadle_status treadle_call_run(treadle_call* call, size_t* result_count);

/// Gives a new handle to a result of the latest run. Numbers come as a tensor on the CPU, and Python's `None` as null.
treadle_status treadle_call_result(const treadle_call* call, size_t index, treadle_tensor** result);

#ifdef __cplusplus
}
#endif

#endif
