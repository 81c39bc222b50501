// RUN: cse,dce

// Equal siblings merge, and then so do their equal users.
// CHECK: %0 = "nn.transpose"(%arg0)
// CHECK-NEXT: %1 = "nn.reshape"(%0)
// CHECK-NEXT: return %1, %1
func.func @main(%x: tensor<2x3x4xf32>) -> (tensor<24xf32>, tensor<24xf32>) {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 2, 0>} : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
  %1 = "nn.permute"(%x) {mapping = array<i64: 2, 0, 1>} : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
  %2 = "nn.reshape"(%0) {shape = array<i64: 24>} : (tensor<3x4x2xf32>) -> tensor<24xf32>
  %3 = "nn.reshape"(%1) {shape = array<i64: 24>} : (tensor<3x4x2xf32>) -> tensor<24xf32>
  return %2, %3 : tensor<24xf32>, tensor<24xf32>
}

// -----

// Siblings stay apart if one attribute or the quantization differs.
// CHECK: return %0, %1, %2, %3
!coarse = tensor<8x!quant.uniform<i8:f32, 0.5>>
!fine = tensor<8x!quant.uniform<i8:f32, 0.25>>
func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, !coarse, !fine) {
  %0 = "nn.activation"(%x) {function = "tanh", alpha = 2.0 : f32} : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "nn.activation"(%x) {function = "tanh", beta = 2.0 : f32} : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "nn.quantize"(%x) : (tensor<8xf32>) -> !coarse
  %3 = "nn.quantize"(%x) : (tensor<8xf32>) -> !fine
  return %0, %1, %2, %3 : tensor<8xf32>, tensor<8xf32>, !coarse, !fine
}

// -----

// A dead chain goes; an unused input stays.
// CHECK: func.func @main(%arg0: {{.*}}, %arg1:
// CHECK-NEXT: return %arg0
func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "nn.softmax"(%y) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "nn.softmax"(%0) : (tensor<2xf32>) -> tensor<2xf32>
  return %x : tensor<2xf32>
}

// -----

// Transposes that differ only in an axis of size 1 share their work.
// CHECK: nn.transpose
// CHECK-NEXT: "nn.reshape"(%0)
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x1x3xf32>) -> (tensor<3x1x2xf32>, tensor<3x2x1xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 2, 1, 0>} : (tensor<2x1x3xf32>) -> tensor<3x1x2xf32>
  %1 = "nn.transpose"(%arg0) {perm = array<i64: 2, 0, 1>} : (tensor<2x1x3xf32>) -> tensor<3x2x1xf32>
  return %0, %1 : tensor<3x1x2xf32>, tensor<3x2x1xf32>
}

// -----

// Shuffles of different axes stay apart, and so do layers with an effect.
// CHECK: return %0, %1, %2, %3
func.func @main(%arg0: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) {
  %0 = "nn.channel_shuffle"(%arg0) {axis = 0 : i64, groups = 2 : i64} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = "nn.channel_shuffle"(%arg0) {axis = 1 : i64, groups = 2 : i64} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = "nn.debug"(%arg0) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %3 = "nn.debug"(%arg0) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0, %1, %2, %3 : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>
}
