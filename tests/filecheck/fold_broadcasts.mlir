// RUN: fold-broadcasts

// FIRES: absorb_broadcast
// CHECK-NOT: nn.broadcast_to
// CHECK: "nn.elementwise_binary"(%arg0, %arg1)
func.func @main(%arg0: tensor<2x3xf32>, %arg1: tensor<3xf32>) -> (tensor<2x3xf32>) {
  %0 = "nn.broadcast_to"(%arg1) {shape = array<i64: 2, 3>} : (tensor<3xf32>) -> tensor<2x3xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "sub"} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// -----

// Another reader keeps it.
// FIRES: absorb_broadcast
// CHECK: nn.broadcast_to
// CHECK-NEXT: "nn.elementwise_binary"(%arg1, %arg0)
// CHECK-NEXT: "nn.softmax"(%0)
func.func @main(%arg0: tensor<3xf32>, %arg1: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = "nn.broadcast_to"(%arg0) {shape = array<i64: 2, 3>} : (tensor<3xf32>) -> tensor<2x3xf32>
  %1 = "nn.elementwise_binary"(%arg1, %0) {operation = "sub"} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %2 = "nn.softmax"(%0) {axis = 0 : i64} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %1, %2 : tensor<2x3xf32>, tensor<2x3xf32>
}

// -----

// Without it, the result would be smaller.
// SPARED BY: absorb_broadcast
// CHECK: nn.broadcast_to
func.func @main(%arg0: tensor<1x3xf32>, %arg1: tensor<3xf32>) -> (tensor<2x3xf32>) {
  %0 = "nn.broadcast_to"(%arg1) {shape = array<i64: 2, 3>} : (tensor<3xf32>) -> tensor<2x3xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "sub"} : (tensor<1x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// -----

// FIRES: convolve_before_broadcast
// CHECK-NOT: nn.resize
// CHECK: "nn.convolution2d"(%arg1,
func.func @main(%arg0: tensor<2x3x3x1xf32>, %arg1: tensor<2x1x1x2xf32>) -> (tensor<2x3x3x2xf32>) {
  %0 = "nn.resize"(%arg1) {method = "bilinear", size = array<i64: 3, 3>} : (tensor<2x1x1x2xf32>) -> tensor<2x3x3x2xf32>
  %1 = "nn.activation"(%arg0) {function = "relu"} : (tensor<2x3x3x1xf32>) -> tensor<2x3x3x1xf32>
  %2 = "nn.concat"(%arg0, %0, %1) {axis = 3 : i64} : (tensor<2x3x3x1xf32>, tensor<2x3x3x2xf32>, tensor<2x3x3x1xf32>) -> tensor<2x3x3x4xf32>
  %3 = "nn.constant"() {value = dense<[[[[1.0, 2.0, 3.0, 4.0]]], [[[-5.0, 6.0, -7.0, 8.0]]]]> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %4 = "nn.constant"() {value = dense<[0.5, -1.5]> : tensor<2xf32>} : () -> tensor<2xf32>
  %5 = "nn.convolution2d"(%2, %3, %4) : (tensor<2x3x3x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<2x3x3x2xf32>
  return %5 : tensor<2x3x3x2xf32>
}

// -----

// The padding would get the pixel too.
// SPARED BY: convolve_before_broadcast
// CHECK: nn.resize
func.func @main(%arg0: tensor<2x3x3x1xf32>, %arg1: tensor<2x1x1x2xf32>) -> (tensor<2x4x3x2xf32>) {
  %0 = "nn.resize"(%arg1) {method = "bilinear", size = array<i64: 3, 3>} : (tensor<2x1x1x2xf32>) -> tensor<2x3x3x2xf32>
  %1 = "nn.activation"(%arg0) {function = "relu"} : (tensor<2x3x3x1xf32>) -> tensor<2x3x3x1xf32>
  %2 = "nn.concat"(%arg0, %0, %1) {axis = 3 : i64} : (tensor<2x3x3x1xf32>, tensor<2x3x3x2xf32>, tensor<2x3x3x1xf32>) -> tensor<2x3x3x4xf32>
  %3 = "nn.constant"() {value = dense<[[[[1.0, 2.0, 3.0, 4.0]]], [[[-5.0, 6.0, -7.0, 8.0]]]]> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %4 = "nn.constant"() {value = dense<[0.5, -1.5]> : tensor<2xf32>} : () -> tensor<2xf32>
  %5 = "nn.convolution2d"(%2, %3, %4) {padding = [array<i64: 1, 0>, array<i64: 0, 0>]} : (tensor<2x3x3x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<2x4x3x2xf32>
  return %5 : tensor<2x4x3x2xf32>
}

// -----

// Its pixels differ.
// SPARED BY: convolve_before_broadcast
// CHECK: nn.resize
func.func @main(%arg0: tensor<2x3x3x1xf32>, %arg1: tensor<2x1x2x2xf32>) -> (tensor<2x3x3x2xf32>) {
  %0 = "nn.resize"(%arg1) {method = "bilinear", size = array<i64: 3, 3>} : (tensor<2x1x2x2xf32>) -> tensor<2x3x3x2xf32>
  %1 = "nn.activation"(%arg0) {function = "relu"} : (tensor<2x3x3x1xf32>) -> tensor<2x3x3x1xf32>
  %2 = "nn.concat"(%arg0, %0, %1) {axis = 3 : i64} : (tensor<2x3x3x1xf32>, tensor<2x3x3x2xf32>, tensor<2x3x3x1xf32>) -> tensor<2x3x3x4xf32>
  %3 = "nn.constant"() {value = dense<[[[[1.0, 2.0, 3.0, 4.0]]], [[[-5.0, 6.0, -7.0, 8.0]]]]> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %4 = "nn.constant"() {value = dense<[0.5, -1.5]> : tensor<2xf32>} : () -> tensor<2xf32>
  %5 = "nn.convolution2d"(%2, %3, %4) : (tensor<2x3x3x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<2x3x3x2xf32>
  return %5 : tensor<2x3x3x2xf32>
}
