// RUN: fold-affine

// FIRES: affine_into_weights
// CHECK: dense<{{.*}}1.5{{.*}}8.0
// CHECK-NEXT: dense<[1.0{{.*}}, -5.0
// CHECK-NEXT: nn.convolution2d
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x2x1xf32>) -> (tensor<1x2x2x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[[[1.0]]], [[[2.0]]]]> : tensor<2x1x1x1xf32>} : () -> tensor<2x1x1x1xf32>
  %1 = "nn.constant"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "nn.convolution2d"(%arg0, %0, %1) : (tensor<1x2x2x1xf32>, tensor<2x1x1x1xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  %3 = "nn.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %4 = "nn.constant"() {value = dense<[4.0, 0.25]> : tensor<2xf32>} : () -> tensor<2xf32>
  %5 = "nn.constant"() {value = dense<[1.0, -1.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %6 = "nn.constant"() {value = dense<[3.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %7 = "nn.batch_normalization"(%2, %3, %4, %5, %6) {epsilon = 0.0 : f32} : (tensor<1x2x2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  return %7 : tensor<1x2x2x2xf32>
}

// -----

// FIRES: affine_into_weights
// CHECK: nn.depthwise_convolution2d
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x1x2x2xf32>) -> (tensor<1x2x2x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[[[1.0, 2.0]]]]> : tensor<1x1x1x2xf32>} : () -> tensor<1x1x1x2xf32>
  %1 = "nn.depthwise_convolution2d"(%arg0, %0) {layout = "nchw"} : (tensor<1x1x2x2xf32>, tensor<1x1x1x2xf32>) -> tensor<1x2x2x2xf32>
  %2 = "nn.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %3 = "nn.constant"() {value = dense<[4.0, 0.25]> : tensor<2xf32>} : () -> tensor<2xf32>
  %4 = "nn.constant"() {value = dense<[1.0, -1.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %5 = "nn.constant"() {value = dense<[3.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %6 = "nn.batch_normalization"(%1, %2, %3, %4, %5) {epsilon = 0.0 : f32, layout = "nchw"} : (tensor<1x2x2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  return %6 : tensor<1x2x2x2xf32>
}

// -----

// FIRES: affine_into_weights
// CHECK: nn.fully_connected
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x3xf32>) -> (tensor<1x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]> : tensor<3x2xf32>} : () -> tensor<3x2xf32>
  %1 = "nn.fully_connected"(%arg0, %0) {transpose_weights = false} : (tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<1x2xf32>
  %2 = "nn.constant"() {value = dense<[2.0, 4.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "div"} : (tensor<1x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %4 = "nn.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %5 = "nn.elementwise_binary"(%4, %3) {operation = "sub"} : (tensor<f32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  return %5 : tensor<1x2xf32>
}

// -----

// The channels are followed across a transpose.
// FIRES: affine_into_weights
// CHECK: nn.convolution2d
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x2x1xf32>) -> (tensor<1x2x2x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[[[1.0]]], [[[2.0]]]]> : tensor<2x1x1x1xf32>} : () -> tensor<2x1x1x1xf32>
  %1 = "nn.convolution2d"(%arg0, %0) : (tensor<1x2x2x1xf32>, tensor<2x1x1x1xf32>) -> tensor<1x2x2x2xf32>
  %2 = "nn.transpose"(%1) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
  %3 = "nn.constant"() {value = dense<[[[1.0]], [[2.0]]]> : tensor<2x1x1xf32>} : () -> tensor<2x1x1xf32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "mul"} : (tensor<1x2x2x2xf32>, tensor<2x1x1xf32>) -> tensor<1x2x2x2xf32>
  return %4 : tensor<1x2x2x2xf32>
}

// -----

// A constant along another axis of the same size stays.
// SPARED BY: affine_into_weights
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<1x2x2x1xf32>) -> (tensor<1x2x2x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[[[1.0]]], [[[2.0]]]]> : tensor<2x1x1x1xf32>} : () -> tensor<2x1x1x1xf32>
  %1 = "nn.convolution2d"(%arg0, %0) : (tensor<1x2x2x1xf32>, tensor<2x1x1x1xf32>) -> tensor<1x2x2x2xf32>
  %2 = "nn.constant"() {value = dense<[[1.0], [2.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "mul"} : (tensor<1x2x2x2xf32>, tensor<2x1xf32>) -> tensor<1x2x2x2xf32>
  return %3 : tensor<1x2x2x2xf32>
}

// -----

// Shared weights would be stored twice.
// SPARED BY: affine_into_weights
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<1x2xf32>, %arg1: tensor<1x2xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %1 = "nn.fully_connected"(%arg0, %0) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %2 = "nn.constant"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "mul"} : (tensor<1x2xf32>, tensor<f32>) -> tensor<1x2xf32>
  %4 = "nn.fully_connected"(%arg1, %0) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %3, %4 : tensor<1x2xf32>, tensor<1x2xf32>
}

// -----

// The sum is also an output.
// SPARED BY: affine_into_weights
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<1x2xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %1 = "nn.fully_connected"(%arg0, %0) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %2 = "nn.constant"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "add"} : (tensor<1x2xf32>, tensor<f32>) -> tensor<1x2xf32>
  return %1, %3 : tensor<1x2xf32>, tensor<1x2xf32>
}

// -----

// Between quantized layers, the rounding is part of the answer.
// SPARED BY: affine_into_weights
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<1x2x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<1x2x!quant.uniform<i8:f32, 0.5:3>>) {
  %0 = "nn.constant"() {value = dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>} : () -> tensor<2x2x!quant.uniform<i8:f32, 0.10000000149011612>>
  %1 = "nn.fully_connected"(%arg0, %0) : (tensor<1x2x!quant.uniform<i8:f32, 0.5:3>>, tensor<2x2x!quant.uniform<i8:f32, 0.10000000149011612>>) -> tensor<1x2x!quant.uniform<i8:f32, 0.5:3>>
  %2 = "nn.constant"() {value = dense<7> : tensor<i8>} : () -> tensor<!quant.uniform<i8:f32, 0.25:-1>>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "mul"} : (tensor<1x2x!quant.uniform<i8:f32, 0.5:3>>, tensor<!quant.uniform<i8:f32, 0.25:-1>>) -> tensor<1x2x!quant.uniform<i8:f32, 0.5:3>>
  return %3 : tensor<1x2x!quant.uniform<i8:f32, 0.5:3>>
}

// -----

// These weights would overflow.
// SPARED BY: affine_into_weights
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<1x1xf16>) -> (tensor<1x1xf16>) {
  %0 = "nn.constant"() {value = dense<300.0> : tensor<1x1xf16>} : () -> tensor<1x1xf16>
  %1 = "nn.fully_connected"(%arg0, %0) : (tensor<1x1xf16>, tensor<1x1xf16>) -> tensor<1x1xf16>
  %2 = "nn.constant"() {value = dense<300.0> : tensor<f16>} : () -> tensor<f16>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "mul"} : (tensor<1x1xf16>, tensor<f16>) -> tensor<1x1xf16>
  return %3 : tensor<1x1xf16>
}

// -----

// FIRES: scale_into_next_weights
// CHECK-NOT: nn.elementwise_binary
// CHECK: "nn.convolution2d"(%arg0
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x4x4x1xf32>) {
  %0 = "nn.constant"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "mul"} : (tensor<1x3x3x1xf32>, tensor<f32>) -> tensor<1x3x3x1xf32>
  %2 = "nn.constant"() {value = dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>} : () -> tensor<1x2x2x1xf32>
  %3 = "nn.convolution2d"(%1, %2) {padding = [array<i64: 1, 1>, array<i64: 1, 1>]} : (tensor<1x3x3x1xf32>, tensor<1x2x2x1xf32>) -> tensor<1x4x4x1xf32>
  return %3 : tensor<1x4x4x1xf32>
}

// -----

// An offset would reach the padding too.
// SPARED BY: scale_into_next_weights
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x4x4x1xf32>) {
  %0 = "nn.constant"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "add"} : (tensor<1x3x3x1xf32>, tensor<f32>) -> tensor<1x3x3x1xf32>
  %2 = "nn.constant"() {value = dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>} : () -> tensor<1x2x2x1xf32>
  %3 = "nn.convolution2d"(%1, %2) {padding = [array<i64: 1, 1>, array<i64: 1, 1>]} : (tensor<1x3x3x1xf32>, tensor<1x2x2x1xf32>) -> tensor<1x4x4x1xf32>
  return %3 : tensor<1x4x4x1xf32>
}

// -----

// FIRES: identity_affine
// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%arg0: tensor<2xf32>) -> (tensor<2xf32>) {
  %0 = "nn.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "mul"} : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  %2 = "nn.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "sub"} : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}

// -----

// This product broadcasts, and this difference negates.
// SPARED BY: identity_affine
// CHECK: "mul"
// CHECK: "sub"
func.func @main(%arg0: tensor<1xf32>, %arg1: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = "nn.constant"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "mul"} : (tensor<1xf32>, tensor<2xf32>) -> tensor<2xf32>
  %2 = "nn.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%2, %arg1) {operation = "sub"} : (tensor<f32>, tensor<2xf32>) -> tensor<2xf32>
  return %1, %3 : tensor<2xf32>, tensor<2xf32>
}

// -----

// FIRES: affine_into_weights
// CHECK: nn.fully_connected
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2xf32>) -> (tensor<1x2x1x1xf32>) {
  %0 = "nn.constant"() {value = dense<[[1.000000e+00, 2.000000e+00], [3.000000e+00, 4.000000e+00]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %1 = "nn.fully_connected"(%arg0, %0) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 2, 1, 1>} : (tensor<1x2xf32>) -> tensor<1x2x1x1xf32>
  %3 = "nn.constant"() {value = dense<[[[5.000000e+00]], [[6.000000e+00]]]> : tensor<2x1x1xf32>} : () -> tensor<2x1x1xf32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "add"} : (tensor<1x2x1x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x1x1xf32>
  return %4 : tensor<1x2x1x1xf32>
}
