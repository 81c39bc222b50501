// RUN: absorb-transposes

// FIRES: transpose_into_product, transpose_out_of_product
// CHECK: func.func
// CHECK-NEXT: left_perm = array<i64: 1, 0, 2>, result_perm = array<i64: 1, 0, 2>, right_perm
// CHECK-NEXT: return
func.func @main(%arg0: tensor<3x2x4xf32>, %arg1: tensor<4x2x5xf32>) -> (tensor<3x2x5xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 1, 0, 2>} : (tensor<3x2x4xf32>) -> tensor<2x3x4xf32>
  %1 = "nn.transpose"(%arg1) {perm = array<i64: 1, 0, 2>} : (tensor<4x2x5xf32>) -> tensor<2x4x5xf32>
  %2 = "nn.batch_mat_mul"(%0, %1) : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 1, 0, 2>} : (tensor<2x3x5xf32>) -> tensor<3x2x5xf32>
  return %3 : tensor<3x2x5xf32>
}

// -----

// A constant becomes the weights of a kernel.
// SPARED BY: transpose_into_product, transpose_out_of_product
// CHECK-COUNT-2: nn.transpose
func.func @main(%arg0: tensor<3x2x2xf32>) -> (tensor<3x2x2xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 1, 0, 2>} : (tensor<3x2x2xf32>) -> tensor<2x3x2xf32>
  %1 = "nn.constant"() {value = dense<[[1.000000e+00, 2.000000e+00], [3.000000e+00, 4.000000e+00]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %2 = "nn.batch_mat_mul"(%0, %1) : (tensor<2x3x2xf32>, tensor<2x2xf32>) -> tensor<2x3x2xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 1, 0, 2>} : (tensor<2x3x2xf32>) -> tensor<3x2x2xf32>
  return %3 : tensor<3x2x2xf32>
}
