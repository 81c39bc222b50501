// RUN: fold-constants

// A chain of constants becomes one.
// FIRES: evaluate_constants
// SPARED BY: measurement_as_constant
// CHECK: dense<{{.*}}2.0{{.*}}6.0{{.*}}4.0{{.*}}8.0
// CHECK-NEXT: "nn.elementwise_binary"(%arg0, %0)
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x2xf32>) -> (tensor<2x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %1 = "nn.constant"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "nn.elementwise_binary"(%0, %1) {operation = "mul"} : (tensor<2x2xf32>, tensor<f32>) -> tensor<2x2xf32>
  %3 = "nn.transpose"(%2) {perm = array<i64: 1, 0>} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %4 = "nn.elementwise_binary"(%arg0, %3) {operation = "add"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %4 : tensor<2x2xf32>
}

// -----

// Each channel is dequantized by its own scale.
// FIRES: evaluate_constants
// CHECK: dense<{{.*}}1.0{{.*}}4.0
// CHECK-NEXT: return
func.func @main() -> (tensor<2x1xf32>) {
  %0 = "nn.constant"() {value = dense<2> : tensor<2x1xi8>} : () -> tensor<2x1x!quant.uniform<i8:f32:0, {0.5,2.0}>>
  %1 = "nn.dequantize"(%0) : (tensor<2x1x!quant.uniform<i8:f32:0, {0.5,2.0}>>) -> tensor<2x1xf32>
  return %1 : tensor<2x1xf32>
}

// -----

// The other reader of a shared constant still sees it as it was.
// CHECK: dense<{{.*}}1.0{{.*}}2.0{{.*}}3.0
// CHECK-NEXT: dense<{{.*}}1.0{{.*}}3.0{{.*}}2.0
// CHECK-NEXT: "nn.elementwise_binary"(%arg0, %0)
func.func @main(%arg0: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = "nn.constant"() {value = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %1 = "nn.permute"(%0) {mapping = array<i64: 1, 0>} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = "nn.elementwise_binary"(%arg0, %0) {operation = "add"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %1, %2 : tensor<2x2xf32>, tensor<2x2xf32>
}

// -----

// A result that is far larger than its operands stays a layer.
// SPARED BY: evaluate_constants
// CHECK: nn.tile
func.func @main() -> (tensor<10000xf32>) {
  %0 = "nn.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "nn.tile"(%0) {multiples = array<i64: 5000>} : (tensor<2xf32>) -> tensor<10000xf32>
  return %1 : tensor<10000xf32>
}

// -----

// A debug layer must still run.
// SPARED BY: evaluate_constants
// CHECK: nn.debug
func.func @main() -> (tensor<2xf32>) {
  %0 = "nn.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "nn.debug"(%0) : (tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// -----

// FIRES: measurement_as_constant
// CHECK-NOT: nn.activation
// CHECK: dense<[2, 3]>
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<2xi32>) {
  %0 = "nn.activation"(%arg0) {function = "tanh"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = "nn.shape"(%0) : (tensor<2x3xf32>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}

// -----

// Arithmetic on open sizes is an expression.
// FIRES: evaluate_sizes
// CHECK: 2 * n
// CHECK-NOT: nn.elementwise_binary
module attributes {nn.version = 2 : i64} {
  func.func @main(%arg0: tensor<?xi64, ["n"]> {nn.name = "x"} loc("x")) -> (tensor<1xi64> {nn.name = "y"}) {
    %0 = "nn.sizes"() {shape = array<i64: 1>, values = ["n"]} : () -> tensor<1xi64> loc("sizes_0")
    %1 = "nn.constant"() {value = dense<2> : tensor<i64>} : () -> tensor<i64> loc("constant_1")
    %2 = "nn.elementwise_binary"(%0, %1) {operation = "mul"} : (tensor<1xi64>, tensor<i64>) -> tensor<1xi64> loc("elementwise_binary_2")
    return %2 : tensor<1xi64>
  }
}

// -----

// SPARED BY: evaluate_sizes
// CHECK: nn.elementwise_binary
module attributes {nn.version = 2 : i64} {
  func.func @main(%arg0: tensor<?xi64, ["n"]> {nn.name = "x"} loc("x")) -> (tensor<?xi64, ["n"]> {nn.name = "y"}) {
    %0 = "nn.sizes"() {shape = array<i64: 1>, values = ["n"]} : () -> tensor<1xi64> loc("sizes_0")
    %1 = "nn.elementwise_binary"(%0, %arg0) {operation = "mul"} : (tensor<1xi64>, tensor<?xi64, ["n"]>) -> tensor<?xi64, ["n"]> loc("elementwise_binary_1")
    return %1 : tensor<?xi64, ["n"]>
  }
}

// -----

// FIRES: drop_true_assertion
// CHECK-NOT: assertion
func.func @main() -> (tensor<i1>) {
  %0 = "nn.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %1 = "nn.assertion"(%0) {message = "never"} : (tensor<i1>) -> tensor<i1>
  return %1 : tensor<i1>
}

// -----

// SPARED BY: drop_true_assertion
// CHECK: assertion
func.func @main(%arg0: tensor<1xf32>) -> (tensor<1xi1>) {
  %0 = "nn.comparison"(%arg0, %arg0) {operation = "equal"} : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xi1>
  %1 = "nn.assertion"(%0) {message = "a NaN"} : (tensor<1xi1>) -> tensor<1xi1>
  return %1 : tensor<1xi1>
}
