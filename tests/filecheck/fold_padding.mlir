// RUN: fold-padding

// The two paddings add up.
// FIRES: pad_into_convolution
// CHECK-NOT: nn.pad"
// CHECK: "nn.convolution2d"(%arg0, %0) {padding = [array<i64: 2, 1>, array<i64: 0, 1>]}
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x5x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>]} : (tensor<1x3x3x1xf32>) -> tensor<1x5x4x1xf32>
  %1 = "nn.constant"() {value = dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>} : () -> tensor<1x2x2x1xf32>
  %2 = "nn.convolution2d"(%0, %1) {padding = [array<i64: 1, 0>, array<i64: 0, 0>]} : (tensor<1x5x4x1xf32>, tensor<1x2x2x1xf32>) -> tensor<1x5x3x1xf32>
  return %2 : tensor<1x5x3x1xf32>
}

// -----

// Quantized, a zero is the zero point.
// FIRES: pad_into_convolution
// CHECK-NOT: nn.pad"
// CHECK: "nn.depthwise_convolution2d"(%arg0, %0) {padding = [array<i64: 1, 1>, array<i64: 0, 1>]
func.func @main(%arg0: tensor<1x3x3x1x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<1x4x3x1x!quant.uniform<i8:f32, 0.25:-1>>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>]} : (tensor<1x3x3x1x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<1x5x4x1x!quant.uniform<i8:f32, 0.5:3>>
  %1 = "nn.constant"() {value = dense<[[[[1], [2]], [[3], [4]]]]> : tensor<1x2x2x1xi8>} : () -> tensor<1x2x2x1x!quant.uniform<i8:f32, 0.10000000149011612>>
  %2 = "nn.depthwise_convolution2d"(%0, %1) : (tensor<1x5x4x1x!quant.uniform<i8:f32, 0.5:3>>, tensor<1x2x2x1x!quant.uniform<i8:f32, 0.10000000149011612>>) -> tensor<1x4x3x1x!quant.uniform<i8:f32, 0.25:-1>>
  return %2 : tensor<1x4x3x1x!quant.uniform<i8:f32, 0.25:-1>>
}

// -----

// FIRES: pad_into_convolution
// CHECK-NOT: nn.pad"
// CHECK: padding = [array<i64: 1, 1>, array<i64: 0, 1>]
func.func @main(%arg0: tensor<1x1x3x3xf32>) -> (tensor<1x1x4x3xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>]} : (tensor<1x1x3x3xf32>) -> tensor<1x1x5x4xf32>
  %1 = "nn.constant"() {value = dense<[[[[1.0, 2.0], [3.0, 4.0]]]]> : tensor<1x1x2x2xf32>} : () -> tensor<1x1x2x2xf32>
  %2 = "nn.convolution2d"(%0, %1) {layout = "nchw"} : (tensor<1x1x5x4xf32>, tensor<1x1x2x2xf32>) -> tensor<1x1x4x3xf32>
  return %2 : tensor<1x1x4x3xf32>
}

// -----

// FIRES: pad_into_convolution
// CHECK-NOT: nn.pad"
// CHECK: "nn.convolution3d"(%arg0
func.func @main(%arg0: tensor<1x2x2x2x1xf32>) -> (tensor<1x2x2x2x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 0>, array<i64: 0, 0>, array<i64: 0, 0>, array<i64: 0, 0>]} : (tensor<1x2x2x2x1xf32>) -> tensor<1x3x2x2x1xf32>
  %1 = "nn.constant"() {value = dense<[[[[[1.0]]]], [[[[2.0]]]]]> : tensor<2x1x1x1x1xf32>} : () -> tensor<2x1x1x1x1xf32>
  %2 = "nn.convolution3d"(%0, %1) : (tensor<1x3x2x2x1xf32>, tensor<2x1x1x1x1xf32>) -> tensor<1x2x2x2x1xf32>
  return %2 : tensor<1x2x2x2x1xf32>
}

// -----

// A reflecting pad stays.
// SPARED BY: pad_into_convolution
// CHECK: nn.pad
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x4x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {mode = "reflect", padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>]} : (tensor<1x3x3x1xf32>) -> tensor<1x5x4x1xf32>
  %1 = "nn.constant"() {value = dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>} : () -> tensor<1x2x2x1xf32>
  %2 = "nn.convolution2d"(%0, %1) : (tensor<1x5x4x1xf32>, tensor<1x2x2x1xf32>) -> tensor<1x4x3x1xf32>
  return %2 : tensor<1x4x3x1xf32>
}

// -----

// So does a pad of ones.
// SPARED BY: pad_into_convolution
// CHECK: nn.pad
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x4x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>], value = 1.0 : f32} : (tensor<1x3x3x1xf32>) -> tensor<1x5x4x1xf32>
  %1 = "nn.constant"() {value = dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>} : () -> tensor<1x2x2x1xf32>
  %2 = "nn.convolution2d"(%0, %1) : (tensor<1x5x4x1xf32>, tensor<1x2x2x1xf32>) -> tensor<1x4x3x1xf32>
  return %2 : tensor<1x4x3x1xf32>
}

// -----

// And a pad of the channels.
// SPARED BY: pad_into_convolution
// CHECK: nn.pad
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x5x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 0>, array<i64: 0, 1>]} : (tensor<1x3x3x1xf32>) -> tensor<1x5x3x2xf32>
  %1 = "nn.constant"() {value = dense<[[[[1.0, 2.0]]]]> : tensor<1x1x1x2xf32>} : () -> tensor<1x1x1x2xf32>
  %2 = "nn.convolution2d"(%0, %1) : (tensor<1x5x3x2xf32>, tensor<1x1x1x2xf32>) -> tensor<1x5x3x1xf32>
  return %2 : tensor<1x5x3x1xf32>
}

// -----

// FIRES: pad_into_pooling
// CHECK: "nn.pooling2d"(%arg0) {count_padding = true
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x4x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>]} : (tensor<1x3x3x1xf32>) -> tensor<1x5x4x1xf32>
  %1 = "nn.pooling2d"(%0) {function = "average", size = array<i64: 2, 2>} : (tensor<1x5x4x1xf32>) -> tensor<1x4x3x1xf32>
  return %1 : tensor<1x4x3x1xf32>
}

// -----

// FIRES: pad_into_pooling
// CHECK: "nn.pooling2d"(%arg0) {{.*}}padding = [array<i64: 1, 1>, array<i64: 0, 1>]
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x4x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>], value = 0xFF800000 : f32} : (tensor<1x3x3x1xf32>) -> tensor<1x5x4x1xf32>
  %1 = "nn.pooling2d"(%0) {function = "max", size = array<i64: 2, 2>} : (tensor<1x5x4x1xf32>) -> tensor<1x4x3x1xf32>
  return %1 : tensor<1x4x3x1xf32>
}

// -----

// A zero would beat negative elements in a maximum.
// SPARED BY: pad_into_pooling
// CHECK: nn.pad
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x4x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>]} : (tensor<1x3x3x1xf32>) -> tensor<1x5x4x1xf32>
  %1 = "nn.pooling2d"(%0) {function = "max", size = array<i64: 2, 2>} : (tensor<1x5x4x1xf32>) -> tensor<1x4x3x1xf32>
  return %1 : tensor<1x4x3x1xf32>
}

// -----

// It cannot, where zero is the lowest code.
// FIRES: pad_into_pooling
// CHECK: "nn.pooling2d"(%arg0)
func.func @main(%arg0: tensor<1x3x3x1x!quant.uniform<i8:f32, 0.5:-128>>) -> (tensor<1x4x3x1x!quant.uniform<i8:f32, 0.5:-128>>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>]} : (tensor<1x3x3x1x!quant.uniform<i8:f32, 0.5:-128>>) -> tensor<1x5x4x1x!quant.uniform<i8:f32, 0.5:-128>>
  %1 = "nn.pooling2d"(%0) {function = "max", size = array<i64: 2, 2>} : (tensor<1x5x4x1x!quant.uniform<i8:f32, 0.5:-128>>) -> tensor<1x4x3x1x!quant.uniform<i8:f32, 0.5:-128>>
  return %1 : tensor<1x4x3x1x!quant.uniform<i8:f32, 0.5:-128>>
}

// -----

// A mean cannot count one padding and leave out another.
// SPARED BY: pad_into_pooling
// CHECK: nn.pad
func.func @main(%arg0: tensor<1x3x3x1xf32>) -> (tensor<1x5x3x1xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 0, 0>, array<i64: 1, 1>, array<i64: 0, 1>, array<i64: 0, 0>]} : (tensor<1x3x3x1xf32>) -> tensor<1x5x4x1xf32>
  %1 = "nn.pooling2d"(%0) {function = "average", padding = [array<i64: 1, 0>, array<i64: 0, 0>], size = array<i64: 2, 2>} : (tensor<1x5x4x1xf32>) -> tensor<1x5x3x1xf32>
  return %1 : tensor<1x5x3x1xf32>
}

// -----

// FIRES: compose_pads
// CHECK: "nn.pad"(%arg0) {padding = [array<i64: 2, 2>]
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2xf32>) -> (tensor<6xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 1, 0>], value = 5.0 : f32} : (tensor<2xf32>) -> tensor<3xf32>
  %1 = "nn.pad"(%0) {padding = [array<i64: 1, 2>], value = 5.0 : f32} : (tensor<3xf32>) -> tensor<6xf32>
  return %1 : tensor<6xf32>
}

// -----

// SPARED BY: compose_pads
// CHECK: nn.pad
// CHECK-NEXT: nn.pad
func.func @main(%arg0: tensor<2xf32>) -> (tensor<6xf32>) {
  %0 = "nn.pad"(%arg0) {padding = [array<i64: 1, 0>], value = 5.0 : f32} : (tensor<2xf32>) -> tensor<3xf32>
  %1 = "nn.pad"(%0) {padding = [array<i64: 1, 2>]} : (tensor<3xf32>) -> tensor<6xf32>
  return %1 : tensor<6xf32>
}
