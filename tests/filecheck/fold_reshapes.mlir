// RUN: fold-reshapes

// FIRES: compose_reshapes
// SPARED BY: identity_reshape
// CHECK: %0 = "nn.reshape"(%arg0) {shape = array<i64: 3, 2>}
// CHECK-NEXT: return %0
func.func @main(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %0 = "nn.reshape"(%x) {shape = array<i64: 6>} : (tensor<2x3xf32>) -> tensor<6xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 3, 2>} : (tensor<6xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// -----

// There and back is nothing.
// FIRES: identity_reshape
// CHECK-NOT: nn.reshape
// CHECK: return %arg0
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "nn.reshape"(%x) {shape = array<i64: 6>} : (tensor<2x3xf32>) -> tensor<6xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 2, 3>} : (tensor<6xf32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// -----

// Reshapes with a transpose between them stay.
// SPARED BY: compose_reshapes
// CHECK: nn.reshape
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.reshape
func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {
  %0 = "nn.reshape"(%x) {shape = array<i64: 2, 3>} : (tensor<6xf32>) -> tensor<2x3xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 6>} : (tensor<3x2xf32>) -> tensor<6xf32>
  return %2 : tensor<6xf32>
}

// -----

// A reshape sinks to meet the next.
// FIRES: sink_reshapes
// CHECK-NOT: nn.reshape
// CHECK: return
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<2x3xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 6>} : (tensor<2x3xf32>) -> tensor<6xf32>
  %1 = "nn.activation"(%0) {function = "tanh"} : (tensor<6xf32>) -> tensor<6xf32>
  %2 = "nn.constant"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "mul"} : (tensor<6xf32>, tensor<f32>) -> tensor<6xf32>
  %4 = "nn.reshape"(%3) {shape = array<i64: 2, 3>} : (tensor<6xf32>) -> tensor<2x3xf32>
  return %4 : tensor<2x3xf32>
}

// -----

// It stays above a constant that varies along the new axes.
// SPARED BY: sink_reshapes
// CHECK: nn.reshape
// CHECK: nn.elementwise_binary
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<3x2xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 3, 2>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "nn.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "nn.elementwise_binary"(%0, %1) {operation = "add"} : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// -----

// And where it is also an output.
// SPARED BY: sink_reshapes
// CHECK: nn.reshape
// CHECK-NEXT: nn.activation
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<6xf32>, tensor<6xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 6>} : (tensor<2x3xf32>) -> tensor<6xf32>
  %1 = "nn.activation"(%0) {function = "tanh"} : (tensor<6xf32>) -> tensor<6xf32>
  return %0, %1 : tensor<6xf32>, tensor<6xf32>
}

// -----

// FIRES: identity_movement
// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<2x3xf32>) {
  %0 = "nn.slice"(%arg0) {begin = array<i64: 0, 0>, size = array<i64: 2, 3>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = "nn.pad"(%0) {padding = [array<i64: 0, 0>, array<i64: 0, 0>]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %2 = "nn.concat"(%1) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %3 = "nn.tile"(%2) {multiples = array<i64: 1, 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// -----

// A reversing slice keeps the shape, but not the order.
// SPARED BY: identity_movement
// CHECK: nn.strided_slice
func.func @main(%arg0: tensor<3xf32>) -> (tensor<3xf32>) {
  %0 = "nn.strided_slice"(%arg0) {begin = array<i64: 0>, begin_mask = 1 : i64, end = array<i64: 0>, end_mask = 1 : i64, stride = array<i64: -1>} : (tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
