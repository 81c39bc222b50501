// RUN: decompose

// Only the boxes that are read become slices, under the splitter's name.
// CHECK: %0 = "nn.slice"(%arg0) {begin = array<i64: 1>, size = array<i64: 3>} {{.*}} loc("cut")
// CHECK-NEXT: return %0
func.func @main(%x: tensor<4xf32>) -> tensor<3xf32> {
  %0:2 = "nn.splitter"(%x) {origins = [array<i64: 0>, array<i64: 1>], sizes = [array<i64: 1>, array<i64: 3>]} : (tensor<4xf32>) -> (tensor<1xf32>, tensor<3xf32>) loc("cut")
  return %0#1 : tensor<3xf32>
}

// -----

// CHECK: "nn.reshape"(%arg0) {shape = array<i64: 1, 1, 2, 2, 2, 3>}
// CHECK-NEXT: "nn.transpose"(%0) {perm = array<i64: 0, 1, 3, 2, 4, 5>}
// CHECK-NEXT: "nn.reshape"(%1)
func.func @main(%x: tensor<1x1x2x12xf32>) -> tensor<1x2x4x3xf32> {
  %0 = "nn.depth_to_space"(%x) {block = 2} : (tensor<1x1x2x12xf32>) -> tensor<1x2x4x3xf32>
  return %0 : tensor<1x2x4x3xf32>
}

// -----

// The count of an open axis is known too late for a fixed multiplier.
// CHECK: nn.dequantize
module attributes {nn.version = 2 : i64} {
  func.func @main(%arg0: tensor<?x2x!quant.uniform<i8:f32, 5.000000e-01>, ["n"]> {nn.name = "x"} loc("x")) -> (tensor<2x!quant.uniform<i8:f32, 5.000000e-01>> {nn.name = "y"}) {
    %0 = "nn.mean"(%arg0) {axes = array<i64: 0>} : (tensor<?x2x!quant.uniform<i8:f32, 5.000000e-01>, ["n"]>) -> tensor<2x!quant.uniform<i8:f32, 5.000000e-01>> loc("mean_0")
    return %0 : tensor<2x!quant.uniform<i8:f32, 5.000000e-01>>
  }
}

// -----

// A fixed count keeps its codes.
// CHECK-NOT: nn.dequantize
module attributes {nn.version = 2 : i64} {
  func.func @main(%arg0: tensor<?x2x!quant.uniform<i8:f32, 5.000000e-01>, ["n"]> {nn.name = "x"} loc("x")) -> (tensor<?x!quant.uniform<i8:f32, 5.000000e-01>, ["n"]> {nn.name = "y"}) {
    %0 = "nn.mean"(%arg0) {axes = array<i64: 1>} : (tensor<?x2x!quant.uniform<i8:f32, 5.000000e-01>, ["n"]>) -> tensor<?x!quant.uniform<i8:f32, 5.000000e-01>, ["n"]> loc("mean_0")
    return %0 : tensor<?x!quant.uniform<i8:f32, 5.000000e-01>, ["n"]>
  }
}
