// RUN: propagate-layout

// A pair cancels across fan-out, a broadcast constant and a residual join.
// CHECK-NOT: nn.transpose
// CHECK: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1 = "nn.activation"(%0) {function = "tanh"} : (tensor<1x4x2x3xf32>) -> tensor<1x4x2x3xf32>
  %2 = "nn.constant"() {value = dense<[[[1.0]], [[2.0]], [[3.0]], [[4.0]]]> : tensor<4x1x1xf32>} : () -> tensor<4x1x1xf32>
  %3 = "nn.elementwise_binary"(%0, %2) {operation = "mul"} : (tensor<1x4x2x3xf32>, tensor<4x1x1xf32>) -> tensor<1x4x2x3xf32>
  %4 = "nn.elementwise_binary"(%1, %3) {operation = "add"} : (tensor<1x4x2x3xf32>, tensor<1x4x2x3xf32>) -> tensor<1x4x2x3xf32>
  %5 = "nn.transpose"(%4) {perm = array<i64: 0, 2, 3, 1>} : (tensor<1x4x2x3xf32>) -> tensor<1x2x3x4xf32>
  return %5 : tensor<1x2x3x4xf32>
}

// -----

// CHECK-NOT: nn.transpose
// CHECK: origins = [array<i64: 0, 0, 0, 0>, array<i64: 0, 0, 0, 1>]
// CHECK-NEXT: "nn.concat"{{.*}}axis = 3
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1:2 = "nn.splitter"(%0) {origins = [array<i64: 0, 0, 0, 0>, array<i64: 0, 1, 0, 0>], sizes = [array<i64: 1, 1, 2, 3>, array<i64: 1, 3, 2, 3>]} : (tensor<1x4x2x3xf32>) -> (tensor<1x1x2x3xf32>, tensor<1x3x2x3xf32>)
  %2 = "nn.concat"(%1#1, %1#0) {axis = 1 : i64} : (tensor<1x3x2x3xf32>, tensor<1x1x2x3xf32>) -> tensor<1x4x2x3xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 0, 2, 3, 1>} : (tensor<1x4x2x3xf32>) -> tensor<1x2x3x4xf32>
  return %3 : tensor<1x2x3x4xf32>
}

// -----

// CHECK-NOT: nn.transpose
// CHECK: array<i64: 0, 0>, array<i64: 1, 2>]
// CHECK-NEXT: begin = array<i64: 0, 1, 0, 0>, size = array<i64: 1, 1, 3, 7>
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x1x3x7xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1 = "nn.pad"(%0) {padding = [array<i64: 0, 0>, array<i64: 1, 2>, array<i64: 0, 0>, array<i64: 0, 0>]} : (tensor<1x4x2x3xf32>) -> tensor<1x7x2x3xf32>
  %2 = "nn.slice"(%1) {begin = array<i64: 0, 0, 1, 0>, size = array<i64: 1, 7, 1, 3>} : (tensor<1x7x2x3xf32>) -> tensor<1x7x1x3xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 0, 2, 3, 1>} : (tensor<1x7x1x3xf32>) -> tensor<1x1x3x7xf32>
  return %3 : tensor<1x1x3x7xf32>
}

// -----

// CHECK-NOT: nn.transpose
// CHECK: "nn.softmax"(%arg0) {axis = 3
// CHECK-NEXT: "nn.resize"(%0) {size
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x4x4x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1 = "nn.softmax"(%0) {axis = 1 : i64} : (tensor<1x4x2x3xf32>) -> tensor<1x4x2x3xf32>
  %2 = "nn.resize"(%1) {layout = "nchw", size = array<i64: 4, 4>} : (tensor<1x4x2x3xf32>) -> tensor<1x4x4x4xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 0, 2, 3, 1>} : (tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32>
  return %3 : tensor<1x4x4x4xf32>
}

// -----

// A reduction drops the axes that it would have moved.
// CHECK-NOT: nn.transpose
// CHECK: "nn.mean"(%arg0) {axes = array<i64: 1, 2>}
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1 = "nn.mean"(%0) {axes = array<i64: 2, 3>} : (tensor<1x4x2x3xf32>) -> tensor<1x4xf32>
  return %1 : tensor<1x4xf32>
}

// -----

// The quantized axis follows.
// CHECK-NOT: nn.transpose
// CHECK: "nn.quantize"(%arg0) {{.*}}i8:f32:3,
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x2x3x4x!quant.uniform<i8:f32:3, {1.0,2.0,0.5,0.25}>>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1 = "nn.quantize"(%0) : (tensor<1x4x2x3xf32>) -> tensor<1x4x2x3x!quant.uniform<i8:f32:1, {1.0,2.0,0.5,0.25}>>
  %2 = "nn.transpose"(%1) {perm = array<i64: 0, 2, 3, 1>} : (tensor<1x4x2x3x!quant.uniform<i8:f32:1, {1.0,2.0,0.5,0.25}>>) -> tensor<1x2x3x4x!quant.uniform<i8:f32:3, {1.0,2.0,0.5,0.25}>>
  return %2 : tensor<1x2x3x4x!quant.uniform<i8:f32:3, {1.0,2.0,0.5,0.25}>>
}

// -----

// A transpose goes to where the tensor is smallest.
// CHECK: nn.quantize
// CHECK-NEXT: nn.transpose
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<3x2x!quant.uniform<i8:f32, 0.5:3>>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "nn.quantize"(%0) : (tensor<3x2xf32>) -> tensor<3x2x!quant.uniform<i8:f32, 0.5:3>>
  return %1 : tensor<3x2x!quant.uniform<i8:f32, 0.5:3>>
}

// -----

// So it stays ahead of a layer that grows it.
// CHECK: nn.transpose
// CHECK-NEXT: nn.tile
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<6x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "nn.tile"(%0) {multiples = array<i64: 2, 2>} : (tensor<3x2xf32>) -> tensor<6x4xf32>
  return %1 : tensor<6x4xf32>
}

// -----

// And after a sum, where it would take two.
// CHECK: nn.elementwise_binary
// CHECK-NEXT: nn.transpose
func.func @main(%arg0: tensor<2x3xf32>, %arg1: tensor<2x3xf32>) -> (tensor<3x2xf32>) {
  %0 = "nn.elementwise_binary"(%arg0, %arg1) {operation = "add"} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = "nn.transpose"(%0) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// -----

// It crosses a reshape that joins whole axes.
// CHECK-NOT: nn.transpose
// CHECK: shape = array<i64: 1, 6, 4>
// CHECK-NEXT: nn.softmax
// CHECK-NEXT: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x6x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 1, 4, 6>} : (tensor<1x4x2x3xf32>) -> tensor<1x4x6xf32>
  %2 = "nn.softmax"(%1) {axis = 1 : i64} : (tensor<1x4x6xf32>) -> tensor<1x4x6xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 0, 2, 1>} : (tensor<1x4x6xf32>) -> tensor<1x6x4xf32>
  return %3 : tensor<1x6x4xf32>
}

// -----

// A product absorbs it on either side, and after.
// CHECK-NOT: nn.transpose
// CHECK: "nn.batch_mat_mul"(%arg1, %arg0) {transpose_left = true}
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x3x4xf32>, %arg1: tensor<2x3x5xf32>) -> (tensor<2x5x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 2, 1>} : (tensor<2x3x4xf32>) -> tensor<2x4x3xf32>
  %1 = "nn.batch_mat_mul"(%0, %arg1) : (tensor<2x4x3xf32>, tensor<2x3x5xf32>) -> tensor<2x4x5xf32>
  %2 = "nn.transpose"(%1) {perm = array<i64: 0, 2, 1>} : (tensor<2x4x5xf32>) -> tensor<2x5x4xf32>
  return %2 : tensor<2x5x4xf32>
}

// -----

// Weights absorb it through a flattening.
// CHECK-NOT: nn.transpose
// CHECK: dense<{{.*}}1.0{{.*}}3.0{{.*}}5.0{{.*}}2.0{{.*}}4.0{{.*}}6.0
// CHECK-NOT: nn.transpose
// CHECK: return
func.func @main(%arg0: tensor<1x2x3xf32>) -> (tensor<1x1xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 2, 1>} : (tensor<1x2x3xf32>) -> tensor<1x3x2xf32>
  %1 = "nn.reshape"(%0) {shape = array<i64: 1, 6>} : (tensor<1x3x2xf32>) -> tensor<1x6xf32>
  %2 = "nn.constant"() {value = dense<[[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]> : tensor<1x6xf32>} : () -> tensor<1x6xf32>
  %3 = "nn.fully_connected"(%1, %2) : (tensor<1x6xf32>, tensor<1x6xf32>) -> tensor<1x1xf32>
  return %3 : tensor<1x1xf32>
}

// -----

// Shared weights do not.
// CHECK: nn.transpose
func.func @main(%arg0: tensor<1x2x3xf32>, %arg1: tensor<1x6xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>) {
  %0 = "nn.constant"() {value = dense<[[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]> : tensor<1x6xf32>} : () -> tensor<1x6xf32>
  %1 = "nn.transpose"(%arg0) {perm = array<i64: 0, 2, 1>} : (tensor<1x2x3xf32>) -> tensor<1x3x2xf32>
  %2 = "nn.reshape"(%1) {shape = array<i64: 1, 6>} : (tensor<1x3x2xf32>) -> tensor<1x6xf32>
  %3 = "nn.fully_connected"(%2, %0) : (tensor<1x6xf32>, tensor<1x6xf32>) -> tensor<1x1xf32>
  %4 = "nn.fully_connected"(%arg1, %0) : (tensor<1x6xf32>, tensor<1x6xf32>) -> tensor<1x1xf32>
  return %3, %4 : tensor<1x1xf32>, tensor<1x1xf32>
}

// -----

// An output keeps its order, at the cost of one transpose.
// CHECK: "nn.activation"(%arg0)
// CHECK: nn.transpose
// CHECK-NOT: nn.transpose
// CHECK: return
func.func @main(%arg0: tensor<1x2x3x4xf32>) -> (tensor<1x4x2x3xf32>, tensor<1x2x3x4xf32>) {
  %0 = "nn.transpose"(%arg0) {perm = array<i64: 0, 3, 1, 2>} : (tensor<1x2x3x4xf32>) -> tensor<1x4x2x3xf32>
  %1 = "nn.activation"(%0) {function = "tanh"} : (tensor<1x4x2x3xf32>) -> tensor<1x4x2x3xf32>
  %2 = "nn.activation"(%1) {function = "abs"} : (tensor<1x4x2x3xf32>) -> tensor<1x4x2x3xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 0, 2, 3, 1>} : (tensor<1x4x2x3xf32>) -> tensor<1x2x3x4xf32>
  return %1, %3 : tensor<1x4x2x3xf32>, tensor<1x2x3x4xf32>
}
