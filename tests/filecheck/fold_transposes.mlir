// RUN: fold-transposes

// An inverse pair vanishes, however each is spelled.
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
// CHECK: nn.transpose
!before = tensor<1x2x!quant.uniform<i8:f32:1, {0.5, 0.25}>>
!after = tensor<2x1x!quant.uniform<i8:f32:0, {0.5, 0.25}>>
func.func @main(%x: !before) -> !after {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 0>} : (!before) -> !after
  return %0 : !after
}
