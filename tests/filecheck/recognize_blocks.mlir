// RUN: recognize-blocks

// FIRES: recognize_channel_shuffle
// CHECK: "nn.channel_shuffle"(%arg0) {axis = 1 : i64, groups = 2
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x6x2x2xf32>) -> (tensor<1x6x2x2xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 1, 2, 3, 2, 2>} : (tensor<1x6x2x2xf32>) -> tensor<1x2x3x2x2xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 0, 2, 1, 3, 4>} : (tensor<1x2x3x2x2xf32>) -> tensor<1x3x2x2x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 6, 2, 2>} : (tensor<1x3x2x2x2xf32>) -> tensor<1x6x2x2xf32>
  return %2 : tensor<1x6x2x2xf32>
}

// -----

// This one mixes two axes.
// SPARED BY: recognize_channel_shuffle
// CHECK: nn.transpose
func.func @main(%arg0: tensor<4x6xf32>) -> (tensor<4x6xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 2, 2, 6>} : (tensor<4x6xf32>) -> tensor<2x2x6xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 2, 1, 0>} : (tensor<2x2x6xf32>) -> tensor<6x2x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 4, 6>} : (tensor<6x2x2xf32>) -> tensor<4x6xf32>
  return %2 : tensor<4x6xf32>
}

// -----

// FIRES: recognize_depth_to_space
// CHECK: "nn.depth_to_space"(%arg0) {block = 2 : i64}
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x8xf32>) -> (tensor<1x4x6x2xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 1, 2, 3, 2, 2, 2>} : (tensor<1x2x3x8xf32>) -> tensor<1x2x3x2x2x2xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 0, 1, 3, 2, 4, 5>} : (tensor<1x2x3x2x2x2xf32>) -> tensor<1x2x2x3x2x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 4, 6, 2>} : (tensor<1x2x2x3x2x2xf32>) -> tensor<1x4x6x2xf32>
  return %2 : tensor<1x4x6x2xf32>
}

// -----

// FIRES: recognize_depth_to_space
// CHECK: "nn.depth_to_space"(%arg0) {block = 2 : i64, layout = "nchw"}
func.func @main(%arg0: tensor<1x8x2x3xf32>) -> (tensor<1x2x4x6xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 1, 2, 2, 2, 2, 3>} : (tensor<1x8x2x3xf32>) -> tensor<1x2x2x2x2x3xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 0, 3, 4, 1, 5, 2>} : (tensor<1x2x2x2x2x3xf32>) -> tensor<1x2x2x2x3x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 2, 4, 6>} : (tensor<1x2x2x2x3x2xf32>) -> tensor<1x2x4x6xf32>
  return %2 : tensor<1x2x4x6xf32>
}

// -----

// With the channel first in each block, it is another layer.
// SPARED BY: recognize_depth_to_space
// CHECK: nn.transpose
func.func @main(%arg0: tensor<1x2x3x8xf32>) -> (tensor<1x4x6x2xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 1, 2, 3, 2, 2, 2>} : (tensor<1x2x3x8xf32>) -> tensor<1x2x3x2x2x2xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 0, 1, 4, 2, 5, 3>} : (tensor<1x2x3x2x2x2xf32>) -> tensor<1x2x2x3x2x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 4, 6, 2>} : (tensor<1x2x2x3x2x2xf32>) -> tensor<1x4x6x2xf32>
  return %2 : tensor<1x4x6x2xf32>
}

// -----

// FIRES: recognize_space_to_depth
// CHECK: "nn.space_to_depth"(%arg0) {block = 2 : i64}
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x4x6x2xf32>) -> (tensor<1x2x3x8xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 1, 2, 2, 3, 2, 2>} : (tensor<1x4x6x2xf32>) -> tensor<1x2x2x3x2x2xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 0, 1, 3, 2, 4, 5>} : (tensor<1x2x2x3x2x2xf32>) -> tensor<1x2x3x2x2x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 2, 3, 8>} : (tensor<1x2x3x2x2x2xf32>) -> tensor<1x2x3x8xf32>
  return %2 : tensor<1x2x3x8xf32>
}

// -----

// The transpose is also an output.
// SPARED BY: recognize_space_to_depth
// CHECK: nn.transpose
func.func @main(%arg0: tensor<1x4x6x2xf32>) -> (tensor<1x2x3x2x2x2xf32>, tensor<1x2x3x8xf32>) {
  %0 = "nn.reshape"(%arg0) {shape = array<i64: 1, 2, 2, 3, 2, 2>} : (tensor<1x4x6x2xf32>) -> tensor<1x2x2x3x2x2xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 0, 1, 3, 2, 4, 5>} : (tensor<1x2x2x3x2x2xf32>) -> tensor<1x2x3x2x2x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 2, 3, 8>} : (tensor<1x2x3x2x2x2xf32>) -> tensor<1x2x3x8xf32>
  return %1, %2 : tensor<1x2x3x2x2x2xf32>, tensor<1x2x3x8xf32>
}

// -----

// FIRES: batch_to_space_as_depth_to_space
// CHECK: "nn.depth_to_space"(%arg0)
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x4x6x1xf32>) {
  %0 = "nn.permute"(%arg0) {mapping = array<i64: 3, 1, 2, 0>} : (tensor<1x2x3x4xf32>) -> tensor<4x2x3x1xf32>
  %1 = "nn.batch_to_space_nd"(%0) {block = array<i64: 2, 2>} : (tensor<4x2x3x1xf32>) -> tensor<1x4x6x1xf32>
  return %1 : tensor<1x4x6x1xf32>
}

// -----

// SPARED BY: batch_to_space_as_depth_to_space
// CHECK: nn.batch_to_space_nd
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x3x6x1xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 3, 1, 2, 0>} : (tensor<1x2x3x4xf32>) -> tensor<4x2x3x1xf32>
  %1 = "nn.batch_to_space_nd"(%0) {block = array<i64: 2, 2>, crops = [array<i64: 1, 0>, array<i64: 0, 0>]} : (tensor<4x2x3x1xf32>) -> tensor<1x3x6x1xf32>
  return %1 : tensor<1x3x6x1xf32>
}
