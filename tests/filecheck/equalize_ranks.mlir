// RUN: equalize-ranks

// Comparisons broadcast too.
// FIRES: equalize_ranks
// CHECK: "nn.reshape"(%arg1) {shape = array<i64: 1, 3>}
// CHECK-NEXT: "nn.comparison"(%arg0, %0)
func.func @main(%arg0: tensor<2x3xf32>, %arg1: tensor<3xf32>) -> (tensor<2x3xi1>) {
  %0 = "nn.comparison"(%arg0, %arg1) {operation = "less"} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xi1>
  return %0 : tensor<2x3xi1>
}

// -----

// SPARED BY: equalize_ranks
// CHECK-NOT: nn.reshape
func.func @main(%arg0: tensor<2x3xf32>, %arg1: tensor<1x3xf32>) -> (tensor<2x3xf32>) {
  %0 = "nn.elementwise_binary"(%arg0, %arg1) {operation = "add"} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}
