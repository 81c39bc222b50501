// RUN: fold-transposes

// An inverse pair vanishes, however each is spelled.
// FIRES: compose_transposes
// CHECK-NOT: nn.transpose
// CHECK-NOT: nn.permute
// CHECK: return %arg0
func.func @main(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 2, 0>} : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
  %1 = "nn.permute"(%0) {mapping = array<i64: 1, 2, 0>} : (tensor<3x4x2xf32>) -> tensor<2x3x4xf32>
  return %1 : tensor<2x3x4xf32>
}

// -----

// Any other pair composes, under the later layer's name. Equal sizes hide nothing.
// SPARED BY: identity_transpose, transpose_as_reshape
// CHECK: "nn.transpose"(%arg0) {perm = array<i64: 1, 0, 2>} {{.*}} loc("second")
// CHECK-NEXT: return
func.func @main(%x: tensor<3x3x3xf32>) -> tensor<3x3x3xf32> {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 2, 0>} : (tensor<3x3x3xf32>) -> tensor<3x3x3xf32> loc("first")
  %1 = "nn.transpose"(%0) {perm = array<i64: 0, 2, 1>} : (tensor<3x3x3xf32>) -> tensor<3x3x3xf32> loc("second")
  return %1 : tensor<3x3x3xf32>
}

// -----

// The first of a pair stays if it is also an output.
// CHECK: %0 = "nn.transpose"(%arg0)
// CHECK-NEXT: return %0, %arg0
func.func @main(%x: tensor<2x3xf32>) -> (tensor<3x2xf32>, tensor<2x3xf32>) {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  return %0, %1 : tensor<3x2xf32>, tensor<2x3xf32>
}

// -----

// Moving only axes of size 1 is a reshape, and moving none is nothing.
// FIRES: transpose_as_reshape, identity_transpose
// CHECK: %0 = "nn.reshape"(%arg0) {shape = array<i64: 3, 1, 4>}
// CHECK-NEXT: %1 = "nn.reshape"(%arg0) {shape = array<i64: 3, 4, 1>}
// CHECK-NEXT: return %0, %1, %arg0
func.func @main(%x: tensor<1x3x4xf32>) -> (tensor<3x1x4xf32>, tensor<3x4x1xf32>, tensor<1x3x4xf32>) {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 0, 2>} : (tensor<1x3x4xf32>) -> tensor<3x1x4xf32>
  %1 = "nn.permute"(%x) {mapping = array<i64: 2, 0, 1>} : (tensor<1x3x4xf32>) -> tensor<3x4x1xf32>
  %2 = "nn.transpose"(%x) {perm = array<i64: 0, 1, 2>} : (tensor<1x3x4xf32>) -> tensor<1x3x4xf32>
  return %0, %1, %2 : tensor<3x1x4xf32>, tensor<3x4x1xf32>, tensor<1x3x4xf32>
}

// -----

// A reshape could not say where a quantized axis goes.
// SPARED BY: transpose_as_reshape
// CHECK: nn.transpose
!before = tensor<1x2x!quant.uniform<i8:f32:1, {0.5, 0.25}>>
!after = tensor<2x1x!quant.uniform<i8:f32:0, {0.5, 0.25}>>
func.func @main(%x: !before) -> !after {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 0>} : (!before) -> !after
  return %0 : !after
}

// -----

// A reshape that joins whole axes does not keep an inverse pair apart.
// FIRES: merge_transposes
// CHECK-NOT: nn.transpose
// CHECK: return
func.func @main(%arg0: tensor<2x3x4xf32>) -> (tensor<6x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 2, 0, 1>} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 4, 6>} : (tensor<4x2x3xf32>) -> tensor<4x6xf32>
  %2 = "nn.transpose"(%1) {perm = array<i64: 1, 0>} : (tensor<4x6xf32>) -> tensor<6x4xf32>
  return %2 : tensor<6x4xf32>
}

// -----

// Nor does one that splits an axis; here one transpose is left.
// FIRES: merge_transposes
// CHECK: nn.transpose
// CHECK-NOT: nn.transpose
// CHECK: return
func.func @main(%arg0: tensor<6x4xf32>) -> (tensor<2x4x3xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 1, 0>} : (tensor<6x4xf32>) -> tensor<4x6xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 4, 2, 3>} : (tensor<4x6xf32>) -> tensor<4x2x3xf32>
  %2 = "nn.transpose"(%1) {perm = array<i64: 1, 0, 2>} : (tensor<4x2x3xf32>) -> tensor<2x4x3xf32>
  return %2 : tensor<2x4x3xf32>
}

// -----

// A reshape that cuts across the axes does.
// SPARED BY: merge_transposes, compose_transposes
// CHECK: nn.transpose
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: nn.transpose
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<3x2xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 2, 3>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %2 = "nn.transpose"(%1) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// -----

// So does one that is also an output.
// SPARED BY: merge_transposes
// CHECK: nn.transpose
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: nn.transpose
func.func @main(%arg0: tensor<2x3x4xf32>) -> (tensor<4x6xf32>, tensor<6x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 2, 0, 1>} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 4, 6>} : (tensor<4x2x3xf32>) -> tensor<4x6xf32>
  %2 = "nn.transpose"(%1) {perm = array<i64: 1, 0>} : (tensor<4x6xf32>) -> tensor<6x4xf32>
  return %1, %2 : tensor<4x6xf32>, tensor<6x4xf32>
}

// -----

// FIRES: transpose_as_weights_flag
// CHECK-NOT: nn.transpose
// CHECK: "nn.fully_connected"(%arg0, %arg1) {transpose_weights = false}
func.func @main(%arg0: tensor<1x3xf32>, %arg1: tensor<3x2xf32>) -> (tensor<1x2xf32>) {
  %0 = "nn.transpose"(%arg1) {perm = array<i64: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %1 = "nn.fully_connected"(%arg0, %0) : (tensor<1x3xf32>, tensor<2x3xf32>) -> tensor<1x2xf32>
  return %1 : tensor<1x2xf32>
}

// -----

// No flag stands for a transpose of the input.
// SPARED BY: transpose_as_weights_flag
// CHECK: nn.transpose
// CHECK-NEXT: "nn.fully_connected"(%0, %arg1) :
func.func @main(%arg0: tensor<3x2xf32>, %arg1: tensor<4x3xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %1 = "nn.fully_connected"(%0, %arg1) : (tensor<2x3xf32>, tensor<4x3xf32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}
