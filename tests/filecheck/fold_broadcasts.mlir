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
