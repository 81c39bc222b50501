// RUN: channels-last,fold,propagate-layout

// One transpose at each end, and the weights turned at compile time.
// FIRES: channels_last
// CHECK-NOT: nchw
// CHECK: "nn.transpose"(%arg0) {perm = array<i64: 0, 2, 3, 1>}
// CHECK-NOT: nn.transpose
// CHECK: nn.pooling2d
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x3xf32>) -> (tensor<1x2x2x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[[[1.0]], [[2.0]]], [[[3.0]], [[4.0]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "nn.convolution2d"(%arg0, %0) {layout = "nchw"} : (tensor<1x2x3x3xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x3x3xf32>
  %2 = "nn.activation"(%1) {function = "tanh"} : (tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xf32>
  %3 = "nn.pooling2d"(%2) {function = "max", layout = "nchw", size = array<i64: 2, 2>} : (tensor<1x2x3x3xf32>) -> tensor<1x2x2x2xf32>
  return %3 : tensor<1x2x2x2xf32>
}

// -----

// SPARED BY: channels_last
// CHECK-NOT: nn.transpose
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x2x2x1xf32>) {
  %0 = "nn.pooling2d"(%arg0) {function = "max", size = array<i64: 2, 2>} : (tensor<1x3x3x1xf32>) -> tensor<1x2x2x1xf32>
  return %0 : tensor<1x2x2x1xf32>
}
