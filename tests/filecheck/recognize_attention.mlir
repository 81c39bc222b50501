// RUN: recognize-attention

// FIRES: recognize_attention
// CHECK-NOT: softmax
// CHECK: "nn.attention"
// CHECK-SAME: scale = 5.000000e-01
func.func @main(%arg0: tensor<1x2x3x4xf32>, %arg1: tensor<1x2x4x5xf32>, %arg2: tensor<1x1x1x5xf32>, %arg3: tensor<1x2x5x4xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.batch_mat_mul"(%arg0, %arg1) : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = "nn.constant"() {value = dense<2.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %2 = "nn.elementwise_binary"(%0, %1) {operation = "div"} : (tensor<1x2x3x5xf32>, tensor<f32>) -> tensor<1x2x3x5xf32>
  %3 = "nn.elementwise_binary"(%2, %arg2) {operation = "add"} : (tensor<1x2x3x5xf32>, tensor<1x1x1x5xf32>) -> tensor<1x2x3x5xf32>
  %4 = "nn.softmax"(%3) : (tensor<1x2x3x5xf32>) -> tensor<1x2x3x5xf32>
  %5 = "nn.batch_mat_mul"(%4, %arg3) : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  return %5 : tensor<1x2x3x4xf32>
}

// -----

// FIRES: recognize_attention
// CHECK: "nn.attention"
// CHECK-SAME: softcap = 3.000000e+00
// CHECK-SAME: zeroed = "nan"
func.func @main(%arg0: tensor<1x2x3x4xf32>, %arg1: tensor<1x2x4x5xf32>, %arg2: tensor<3x5xi1>, %arg3: tensor<1x2x5x4xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.batch_mat_mul"(%arg0, %arg1) : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = "nn.activation"(%0) {function = "tanh"} : (tensor<1x2x3x5xf32>) -> tensor<1x2x3x5xf32>
  %2 = "nn.constant"() {value = dense<3.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "mul"} : (tensor<1x2x3x5xf32>, tensor<f32>) -> tensor<1x2x3x5xf32>
  %4 = "nn.constant"() {value = dense<0xFF800000> : tensor<f32>} : () -> tensor<f32>
  %5 = "nn.select"(%arg2, %3, %4) : (tensor<3x5xi1>, tensor<1x2x3x5xf32>, tensor<f32>) -> tensor<1x2x3x5xf32>
  %6 = "nn.softmax"(%5) : (tensor<1x2x3x5xf32>) -> tensor<1x2x3x5xf32>
  %7 = "nn.comparison"(%6, %6) {operation = "not_equal"} : (tensor<1x2x3x5xf32>, tensor<1x2x3x5xf32>) -> tensor<1x2x3x5xi1>
  %8 = "nn.constant"() {value = dense<0.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %9 = "nn.select"(%7, %8, %6) : (tensor<1x2x3x5xi1>, tensor<f32>, tensor<1x2x3x5xf32>) -> tensor<1x2x3x5xf32>
  %10 = "nn.batch_mat_mul"(%9, %arg3) : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  return %10 : tensor<1x2x3x4xf32>
}

// -----

// FIRES: recognize_attention
// CHECK: "nn.attention"
// CHECK-SAME: -> tensor<2x2x3x4xf32>
func.func @main(%arg0: tensor<4x3x4xf32>, %arg1: tensor<4x5x4xf32>, %arg2: tensor<2x1x3x5xf32>, %arg3: tensor<4x5x4xf32>) -> (tensor<4x3x4xf32>) {
  %0 = "nn.batch_mat_mul"(%arg0, %arg1) {transpose_right = true} : (tensor<4x3x4xf32>, tensor<4x5x4xf32>) -> tensor<4x3x5xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 2, 2, 3, 5>} : (tensor<4x3x5xf32>) -> tensor<2x2x3x5xf32>
  %2 = "nn.elementwise_binary"(%1, %arg2) {operation = "add"} : (tensor<2x2x3x5xf32>, tensor<2x1x3x5xf32>) -> tensor<2x2x3x5xf32>
  %3 = "nn.reshape"(%2) {shape = array<i64: 4, 3, 5>} : (tensor<2x2x3x5xf32>) -> tensor<4x3x5xf32>
  %4 = "nn.softmax"(%3) : (tensor<4x3x5xf32>) -> tensor<4x3x5xf32>
  %5 = "nn.batch_mat_mul"(%4, %arg3) : (tensor<4x3x5xf32>, tensor<4x5x4xf32>) -> tensor<4x3x4xf32>
  return %5 : tensor<4x3x4xf32>
}

// -----

// The weights are an output too.
// SPARED BY: recognize_attention
// CHECK: softmax
func.func @main(%arg0: tensor<2x3x4xf32>, %arg1: tensor<2x4x5xf32>, %arg2: tensor<2x5x4xf32>) -> (tensor<2x3x4xf32>, tensor<2x3x5xf32>) {
  %0 = "nn.batch_mat_mul"(%arg0, %arg1) : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  %1 = "nn.softmax"(%0) : (tensor<2x3x5xf32>) -> tensor<2x3x5xf32>
  %2 = "nn.batch_mat_mul"(%1, %arg2) : (tensor<2x3x5xf32>, tensor<2x5x4xf32>) -> tensor<2x3x4xf32>
  return %2, %1 : tensor<2x3x4xf32>, tensor<2x3x5xf32>
}

// -----

// A masked score still counts.
// SPARED BY: recognize_attention
// CHECK: softmax
func.func @main(%arg0: tensor<1x2x3x4xf32>, %arg1: tensor<1x2x4x5xf32>, %arg2: tensor<3x5xi1>, %arg3: tensor<1x2x5x4xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.batch_mat_mul"(%arg0, %arg1) : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = "nn.constant"() {value = dense<-4.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %2 = "nn.select"(%arg2, %0, %1) : (tensor<3x5xi1>, tensor<1x2x3x5xf32>, tensor<f32>) -> tensor<1x2x3x5xf32>
  %3 = "nn.softmax"(%2) : (tensor<1x2x3x5xf32>) -> tensor<1x2x3x5xf32>
  %4 = "nn.batch_mat_mul"(%3, %arg3) : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  return %4 : tensor<1x2x3x4xf32>
}

// -----

// SPARED BY: recognize_attention
// CHECK: softmax
func.func @main(%arg0: tensor<1x2x3x4xf32>, %arg1: tensor<1x2x4x5xf32>, %arg2: tensor<1x2x5x4xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.batch_mat_mul"(%arg0, %arg1) : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = "nn.softmax"(%0) {axis = 2 : i64} : (tensor<1x2x3x5xf32>) -> tensor<1x2x3x5xf32>
  %2 = "nn.batch_mat_mul"(%1, %arg2) : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  return %2 : tensor<1x2x3x4xf32>
}

// -----

// FIRES: attend_in_place, transpose_out_of_attention
// CHECK-NOT: {{transpose|broadcast_to|elementwise}}
// CHECK: "nn.attention"
// CHECK-SAME: scale = 2.500000e-01
// CHECK-NOT: transpose
func.func @main(%arg0: tensor<1x3x6x4xf32>, %arg1: tensor<1x2x5x4xf32>, %arg2: tensor<1x2x5x4xf32>) -> (tensor<1x3x6x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 2, 1, 3>} : (tensor<1x3x6x4xf32>) -> tensor<1x6x3x4xf32>
  %1 = "nn.constant"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %2 = "nn.elementwise_binary"(%0, %1) {operation = "mul"} : (tensor<1x6x3x4xf32>, tensor<f32>) -> tensor<1x6x3x4xf32>
  %3 = "nn.reshape"(%arg1) {shape = array<i64: 1, 2, 1, 5, 4>} : (tensor<1x2x5x4xf32>) -> tensor<1x2x1x5x4xf32>
  %4 = "nn.broadcast_to"(%3) {shape = array<i64: 1, 2, 3, 5, 4>} : (tensor<1x2x1x5x4xf32>) -> tensor<1x2x3x5x4xf32>
  %5 = "nn.reshape"(%4) {shape = array<i64: 1, 6, 5, 4>} : (tensor<1x2x3x5x4xf32>) -> tensor<1x6x5x4xf32>
  %6 = "nn.reshape"(%arg2) {shape = array<i64: 1, 2, 1, 5, 4>} : (tensor<1x2x5x4xf32>) -> tensor<1x2x1x5x4xf32>
  %7 = "nn.broadcast_to"(%6) {shape = array<i64: 1, 2, 3, 5, 4>} : (tensor<1x2x1x5x4xf32>) -> tensor<1x2x3x5x4xf32>
  %8 = "nn.reshape"(%7) {shape = array<i64: 1, 6, 5, 4>} : (tensor<1x2x3x5x4xf32>) -> tensor<1x6x5x4xf32>
  %9 = "nn.attention"(%2, %5, %8) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (tensor<1x6x3x4xf32>, tensor<1x6x5x4xf32>, tensor<1x6x5x4xf32>) -> tensor<1x6x3x4xf32>
  %10 = "nn.transpose"(%9) {perm = array<i64: 0, 2, 1, 3>} : (tensor<1x6x3x4xf32>) -> tensor<1x3x6x4xf32>
  return %10 : tensor<1x3x6x4xf32>
}

// -----

// The heads that share a key are not neighbours, and the channels do not stay last.
// SPARED BY: attend_in_place, transpose_out_of_attention
// CHECK: broadcast_to
func.func @main(%arg0: tensor<1x6x3x4xf32>, %arg1: tensor<1x2x5x4xf32>, %arg2: tensor<1x2x5x4xf32>) -> (tensor<1x6x4x3xf32>) {
  %0 = "nn.reshape"(%arg1) {shape = array<i64: 1, 1, 2, 5, 4>} : (tensor<1x2x5x4xf32>) -> tensor<1x1x2x5x4xf32>
  %1 = "nn.broadcast_to"(%0) {shape = array<i64: 1, 3, 2, 5, 4>} : (tensor<1x1x2x5x4xf32>) -> tensor<1x3x2x5x4xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 6, 5, 4>} : (tensor<1x3x2x5x4xf32>) -> tensor<1x6x5x4xf32>
  %3 = "nn.reshape"(%arg2) {shape = array<i64: 1, 1, 2, 5, 4>} : (tensor<1x2x5x4xf32>) -> tensor<1x1x2x5x4xf32>
  %4 = "nn.broadcast_to"(%3) {shape = array<i64: 1, 3, 2, 5, 4>} : (tensor<1x1x2x5x4xf32>) -> tensor<1x3x2x5x4xf32>
  %5 = "nn.reshape"(%4) {shape = array<i64: 1, 6, 5, 4>} : (tensor<1x3x2x5x4xf32>) -> tensor<1x6x5x4xf32>
  %6 = "nn.attention"(%arg0, %2, %5) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (tensor<1x6x3x4xf32>, tensor<1x6x5x4xf32>, tensor<1x6x5x4xf32>) -> tensor<1x6x3x4xf32>
  %7 = "nn.transpose"(%6) {perm = array<i64: 0, 1, 3, 2>} : (tensor<1x6x3x4xf32>) -> tensor<1x6x4x3xf32>
  return %7 : tensor<1x6x4x3xf32>
}

// -----

// Only the keys are repeated.
// SPARED BY: attend_in_place
// CHECK: broadcast_to
func.func @main(%arg0: tensor<1x6x3x4xf32>, %arg1: tensor<1x2x5x4xf32>, %arg2: tensor<1x6x5x4xf32>) -> (tensor<1x6x3x4xf32>) {
  %0 = "nn.reshape"(%arg1) {shape = array<i64: 1, 2, 1, 5, 4>} : (tensor<1x2x5x4xf32>) -> tensor<1x2x1x5x4xf32>
  %1 = "nn.broadcast_to"(%0) {shape = array<i64: 1, 2, 3, 5, 4>} : (tensor<1x2x1x5x4xf32>) -> tensor<1x2x3x5x4xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 6, 5, 4>} : (tensor<1x2x3x5x4xf32>) -> tensor<1x6x5x4xf32>
  %3 = "nn.attention"(%arg0, %2, %arg2) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (tensor<1x6x3x4xf32>, tensor<1x6x5x4xf32>, tensor<1x6x5x4xf32>) -> tensor<1x6x3x4xf32>
  return %3 : tensor<1x6x3x4xf32>
}

// -----

// FIRES: rotate_before_transpose
// CHECK: rotary_embedding
// CHECK: transpose
func.func @main(%arg0: tensor<1x3x2x4xf32>, %arg1: tensor<3x2xf32>, %arg2: tensor<3x2xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 2, 1, 3>} : (tensor<1x3x2x4xf32>) -> tensor<1x2x3x4xf32>
  %1 = "nn.rotary_embedding"(%0, %arg1, %arg2) : (tensor<1x2x3x4xf32>, tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<1x2x3x4xf32>
  return %1 : tensor<1x2x3x4xf32>
}

// -----

// The tables would have to move.
// SPARED BY: rotate_before_transpose
// CHECK: transpose
// CHECK: rotary_embedding
func.func @main(%arg0: tensor<1x3x2x4xf32>, %arg1: tensor<2x3x2xf32>, %arg2: tensor<2x3x2xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 2, 1, 3>} : (tensor<1x3x2x4xf32>) -> tensor<1x2x3x4xf32>
  %1 = "nn.rotary_embedding"(%0, %arg1, %arg2) : (tensor<1x2x3x4xf32>, tensor<2x3x2xf32>, tensor<2x3x2xf32>) -> tensor<1x2x3x4xf32>
  return %1 : tensor<1x2x3x4xf32>
}
