// RUN: recognize-functions

// FIRES: recognize_gelu
// CHECK: function = "gelu"
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.constant"() {value = dense<1.41421354> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "div"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_unary"(%1) {operation = "erf"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.constant"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "add"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %5 = "nn.elementwise_binary"(%arg0, %4) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %6 = "nn.constant"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %7 = "nn.elementwise_binary"(%5, %6) {operation = "mul"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  return %7 : tensor<2x4xf32>
}

// -----

// FIRES: recognize_gelu
// CHECK: function = "gelu_tanh"
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.constant"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "mul"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_binary"(%arg0, %arg0) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.elementwise_binary"(%2, %arg0) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %4 = "nn.constant"() {value = dense<4.471500e-02> : tensor<f32>} : () -> tensor<f32>
  %5 = "nn.elementwise_binary"(%3, %4) {operation = "mul"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %6 = "nn.elementwise_binary"(%arg0, %5) {operation = "add"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %7 = "nn.constant"() {value = dense<0.797884583> : tensor<f32>} : () -> tensor<f32>
  %8 = "nn.elementwise_binary"(%6, %7) {operation = "mul"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %9 = "nn.activation"(%8) {function = "tanh"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %10 = "nn.constant"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %11 = "nn.elementwise_binary"(%9, %10) {operation = "add"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %12 = "nn.elementwise_binary"(%1, %11) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %12 : tensor<2x4xf32>
}

// -----

// The root of 2 is not 1.4.
// SPARED BY: recognize_gelu
// CHECK: "erf"
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.constant"() {value = dense<1.400000e+00> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "div"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_unary"(%1) {operation = "erf"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.constant"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "add"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %5 = "nn.elementwise_binary"(%arg0, %4) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %6 = "nn.constant"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %7 = "nn.elementwise_binary"(%5, %6) {operation = "mul"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  return %7 : tensor<2x4xf32>
}

// -----

// FIRES: recognize_hard_swish
// CHECK: "hard_swish"
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.constant"() {value = dense<3.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "add"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %2 = "nn.activation"(%1) {function = "clamp", max = 6.000000e+00 : f32, min = 0.000000e+00 : f32} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.elementwise_binary"(%arg0, %2) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %4 = "nn.constant"() {value = dense<6.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %5 = "nn.elementwise_binary"(%3, %4) {operation = "div"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  return %5 : tensor<2x4xf32>
}

// -----

// Its slope is a fifth.
// SPARED BY: recognize_hard_swish
// CHECK: "clamp"
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.constant"() {value = dense<2.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "mul"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %2 = "nn.constant"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "add"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  %4 = "nn.activation"(%3) {function = "clamp", max = 1.000000e+00 : f32, min = 0.000000e+00 : f32} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %5 = "nn.elementwise_binary"(%arg0, %4) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %5 : tensor<2x4xf32>
}

// -----

// FIRES: recognize_softmax
// CHECK: nn.softmax
// CHECK-NEXT: nn.log_softmax
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %0 = "nn.reduce"(%arg0) {axes = array<i64: 1>, keep_dims = true, operation = "max"} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "sub"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_unary"(%1) {operation = "exp"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.reduce"(%2) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "div"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %5 = "nn.reduce"(%arg0) {axes = array<i64: 1>, keep_dims = true, operation = "max"} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %6 = "nn.elementwise_binary"(%arg0, %5) {operation = "sub"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %7 = "nn.elementwise_unary"(%6) {operation = "exp"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %8 = "nn.reduce"(%7) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %9 = "nn.elementwise_unary"(%8) {operation = "log"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %10 = "nn.elementwise_binary"(%6, %9) {operation = "sub"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %4, %10 : tensor<2x4xf32>, tensor<2x4xf32>
}

// -----

// The sum runs along another axis than the maximum.
// SPARED BY: recognize_softmax
// CHECK-NOT: nn.softmax
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.reduce"(%arg0) {axes = array<i64: 1>, keep_dims = true, operation = "max"} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "sub"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_unary"(%1) {operation = "exp"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.reduce"(%2) {axes = array<i64: 0>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<1x4xf32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "div"} : (tensor<2x4xf32>, tensor<1x4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// -----

// FIRES: recognize_layer_normalization
// CHECK: nn.layer_normalization
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.mean"(%arg0) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "sub"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_binary"(%1, %1) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.mean"(%2) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %4 = "nn.constant"() {value = dense<9.99999974E-6> : tensor<f32>} : () -> tensor<f32>
  %5 = "nn.elementwise_binary"(%3, %4) {operation = "add"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %6 = "nn.elementwise_unary"(%5) {operation = "sqrt"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %7 = "nn.elementwise_binary"(%1, %6) {operation = "div"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %7 : tensor<2x4xf32>
}

// -----

// The variance is of another axis.
// SPARED BY: recognize_layer_normalization
// CHECK-NOT: nn.layer_normalization
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.mean"(%arg0) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "sub"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_binary"(%1, %1) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.mean"(%2) {axes = array<i64: 0>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<1x4xf32>
  %4 = "nn.constant"() {value = dense<9.99999974E-6> : tensor<f32>} : () -> tensor<f32>
  %5 = "nn.elementwise_binary"(%3, %4) {operation = "add"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %6 = "nn.elementwise_unary"(%5) {operation = "sqrt"} : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %7 = "nn.elementwise_binary"(%1, %6) {operation = "div"} : (tensor<2x4xf32>, tensor<1x4xf32>) -> tensor<2x4xf32>
  return %7 : tensor<2x4xf32>
}

// -----

// FIRES: recognize_folded_layer_normalization
// CHECK: nn.layer_normalization
// CHECK-NOT: nn.mean
func.func @main(%arg0: tensor<2x4xf32>, %arg1: tensor<4xf32>, %arg2: tensor<4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.mean"(%arg0) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "squared_difference"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %2 = "nn.mean"(%1) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %3 = "nn.constant"() {value = dense<1.000000e-03> : tensor<f32>} : () -> tensor<f32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "add"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %5 = "nn.elementwise_unary"(%4) {operation = "rsqrt"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %6 = "nn.elementwise_binary"(%5, %arg1) {operation = "mul"} : (tensor<2x1xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %7 = "nn.elementwise_binary"(%arg0, %6) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %8 = "nn.elementwise_binary"(%0, %6) {operation = "mul"} : (tensor<2x1xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %9 = "nn.elementwise_binary"(%arg2, %8) {operation = "sub"} : (tensor<4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %10 = "nn.elementwise_binary"(%7, %9) {operation = "add"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %10 : tensor<2x4xf32>
}

// -----

// The mean has another factor.
// SPARED BY: recognize_folded_layer_normalization
// CHECK-NOT: nn.layer_normalization
func.func @main(%arg0: tensor<2x4xf32>, %arg1: tensor<4xf32>, %arg2: tensor<4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.mean"(%arg0) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "squared_difference"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %2 = "nn.mean"(%1) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %3 = "nn.constant"() {value = dense<1.000000e-03> : tensor<f32>} : () -> tensor<f32>
  %4 = "nn.elementwise_binary"(%2, %3) {operation = "add"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %5 = "nn.elementwise_unary"(%4) {operation = "rsqrt"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %6 = "nn.elementwise_binary"(%5, %arg1) {operation = "mul"} : (tensor<2x1xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %7 = "nn.elementwise_binary"(%arg0, %6) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %8 = "nn.elementwise_binary"(%0, %arg1) {operation = "mul"} : (tensor<2x1xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %9 = "nn.elementwise_binary"(%arg2, %8) {operation = "sub"} : (tensor<4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %10 = "nn.elementwise_binary"(%7, %9) {operation = "add"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %10 : tensor<2x4xf32>
}

// -----

// FIRES: recognize_rms_normalization
// CHECK: rms_normalization
// CHECK-NEXT: return
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.elementwise_binary"(%arg0, %arg0) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = "nn.mean"(%0) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %2 = "nn.constant"() {value = dense<2.500000e-01> : tensor<f32>} : () -> tensor<f32>
  %3 = "nn.elementwise_binary"(%1, %2) {operation = "add"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %4 = "nn.elementwise_unary"(%3) {operation = "sqrt"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %5 = "nn.constant"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %6 = "nn.elementwise_binary"(%5, %4) {operation = "div"} : (tensor<f32>, tensor<2x1xf32>) -> tensor<2x1xf32>
  %7 = "nn.elementwise_binary"(%arg0, %6) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %7 : tensor<2x4xf32>
}

// -----

// SPARED BY: recognize_rms_normalization
// CHECK: nn.mean
func.func @main(%arg0: tensor<2x4xf32>) -> (tensor<2x4xf32>) {
  %0 = "nn.elementwise_binary"(%arg0, %arg0) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = "nn.elementwise_binary"(%0, %arg0) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %2 = "nn.elementwise_binary"(%1, %arg0) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "nn.mean"(%2) {axes = array<i64: 1>, keep_dims = true} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  %4 = "nn.constant"() {value = dense<2.500000e-01> : tensor<f32>} : () -> tensor<f32>
  %5 = "nn.elementwise_binary"(%3, %4) {operation = "add"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %6 = "nn.elementwise_unary"(%5) {operation = "sqrt"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %7 = "nn.constant"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %8 = "nn.elementwise_binary"(%7, %6) {operation = "div"} : (tensor<f32>, tensor<2x1xf32>) -> tensor<2x1xf32>
  %9 = "nn.elementwise_binary"(%arg0, %8) {operation = "mul"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %9 : tensor<2x4xf32>
}

// -----

// FIRES: recognize_rotary_embedding
// CHECK: rotary_embedding
// CHECK-NEXT: return
func.func @main(%arg0: tensor<3x4xf32>, %arg1: tensor<3x4xf32>, %arg2: tensor<3x4xf32>) -> (tensor<3x4xf32>) {
  %0 = "nn.slice"(%arg0) {begin = array<i64: 0, 0>, size = array<i64: 3, 2>} : (tensor<3x4xf32>) -> tensor<3x2xf32>
  %1 = "nn.slice"(%arg0) {begin = array<i64: 0, 2>, size = array<i64: 3, 2>} : (tensor<3x4xf32>) -> tensor<3x2xf32>
  %2 = "nn.elementwise_binary"(%arg0, %arg1) {operation = "mul"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  %3 = "nn.elementwise_unary"(%1) {operation = "neg"} : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %4 = "nn.concat"(%3, %0) {axis = 1 : i64} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
  %5 = "nn.elementwise_binary"(%4, %arg2) {operation = "mul"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  %6 = "nn.elementwise_binary"(%2, %5) {operation = "add"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %6 : tensor<3x4xf32>
}

// -----

// SPARED BY: recognize_rotary_embedding
// CHECK: nn.concat
func.func @main(%arg0: tensor<3x4xf32>, %arg1: tensor<3x4xf32>, %arg2: tensor<3x4xf32>) -> (tensor<3x4xf32>) {
  %0 = "nn.slice"(%arg0) {begin = array<i64: 0, 2>, size = array<i64: 3, 2>} : (tensor<3x4xf32>) -> tensor<3x2xf32>
  %1 = "nn.slice"(%arg0) {begin = array<i64: 0, 0>, size = array<i64: 3, 2>} : (tensor<3x4xf32>) -> tensor<3x2xf32>
  %2 = "nn.elementwise_binary"(%arg0, %arg1) {operation = "mul"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  %3 = "nn.elementwise_unary"(%1) {operation = "neg"} : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %4 = "nn.concat"(%3, %0) {axis = 1 : i64} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
  %5 = "nn.elementwise_binary"(%4, %arg2) {operation = "mul"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  %6 = "nn.elementwise_binary"(%2, %5) {operation = "add"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %6 : tensor<3x4xf32>
}
