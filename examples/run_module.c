// Runs an exported model through IREE's C API. docs/deployment.md says how to build it.
//
//     layerfold compile model.tflite -o model.vmfb
//     run_module model.vmfb 1x28x28xf32 image.bin
//
// Each input is its type and a file of its elements, as numpy's `tofile` writes them.

#include <stdio.h>
#include <stdlib.h>

#include "iree/runtime/api.h"

enum { MOST_AXES = 16, MOST_PRINTED = 1024 };

static void check(iree_status_t status) {
  if (iree_status_is_ok(status)) return;
  iree_status_fprint(stderr, status);
  exit(EXIT_FAILURE);
}

static void* read_file(const char* path, size_t size) {
  FILE* file = fopen(path, "rb");
  void* data = malloc(size + 1);
  if (!file || !data || fread(data, 1, size + 1, file) != size) {
    fprintf(stderr, "%s: expected a file of %zu bytes\n", path, size);
    exit(EXIT_FAILURE);
  }
  fclose(file);
  return data;
}

static void give_input(iree_runtime_call_t* call, const char* type, const char* path) {
  iree_host_size_t rank;
  iree_hal_dim_t shape[MOST_AXES];
  iree_hal_element_type_t element;
  check(iree_hal_parse_shape_and_element_type(IREE_SV(type), MOST_AXES, &rank, shape, &element));
  iree_hal_encoding_type_t dense = IREE_HAL_ENCODING_TYPE_DENSE_ROW_MAJOR;
  iree_device_size_t size;
  check(iree_hal_buffer_compute_view_size(rank, shape, element, dense, &size));

  void* data = read_file(path, size);
  iree_hal_buffer_params_t memory = {
      .type = IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL,
      .usage = IREE_HAL_BUFFER_USAGE_DEFAULT,
  };
  iree_hal_buffer_view_t* view;
  check(iree_hal_buffer_view_allocate_buffer_copy(
      iree_runtime_session_device(call->session),
      iree_runtime_session_device_allocator(call->session), rank, shape, element, dense, memory,
      iree_make_const_byte_span(data, size), &view));
  check(iree_runtime_call_inputs_push_back_buffer_view(call, view));
  iree_hal_buffer_view_release(view);
  free(data);
}

// To have the elements in an array of your own, use iree_hal_device_transfer_d2h.
static void print_output(iree_runtime_call_t* call) {
  iree_hal_buffer_view_t* view;
  check(iree_runtime_call_outputs_pop_front_buffer_view(call, &view));
  check(iree_hal_buffer_view_fprint(stdout, view, MOST_PRINTED, iree_allocator_system()));
  putchar('\n');
  iree_hal_buffer_view_release(view);
}

int main(int argc, char** argv) {
  if (argc % 2) {
    fprintf(stderr, "usage: %s MODEL.vmfb [TYPE FILE]...\n", argv[0]);
    return EXIT_FAILURE;
  }
  iree_runtime_instance_options_t instance_options;
  iree_runtime_instance_options_initialize(&instance_options);
  iree_runtime_instance_options_use_all_available_drivers(&instance_options);
  iree_runtime_instance_t* instance;
  check(iree_runtime_instance_create(&instance_options, iree_allocator_system(), &instance));

  // "local-task" has threads, for a model that was compiled with --threads.
  iree_hal_device_t* device;
  check(iree_runtime_instance_try_create_default_device(instance, IREE_SV("local-sync"), &device));

  iree_runtime_session_options_t session_options;
  iree_runtime_session_options_initialize(&session_options);
  iree_runtime_session_t* session;
  check(iree_runtime_session_create_with_device(instance, &session_options, device,
                                                iree_allocator_system(), &session));
  check(iree_runtime_session_append_bytecode_module_from_file(session, argv[1]));

  iree_runtime_call_t call;
  check(iree_runtime_call_initialize_by_name(session, IREE_SV("module.main"), &call));
  for (int i = 2; i < argc; i += 2) give_input(&call, argv[i], argv[i + 1]);
  check(iree_runtime_call_invoke(&call, 0));
  while (iree_vm_list_size(iree_runtime_call_outputs(&call))) print_output(&call);

  iree_runtime_call_deinitialize(&call);
  iree_runtime_session_release(session);
  iree_hal_device_release(device);
  iree_runtime_instance_release(instance);
  return EXIT_SUCCESS;
}
