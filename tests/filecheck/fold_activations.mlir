// RUN: fold-activations

// A maximum and a minimum are one clamp, in either order and on either side.
// FIRES: bound_as_clamp, compose_clamps
// SPARED BY: identity_clamp
// CHECK: "nn.activation"(%arg0) {function = "clamp", max = 5.0{{.*}}, min = -5.0
// CHECK-NEXT: return
func.func @main(%arg0: tensor<9xf32>) -> (tensor<9xf32>) {
  %0 = "nn.constant"() {value = dense<-0.5> : tensor<f32>} : () -> tensor<f32>
  %1 = "nn.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %2 = "nn.elementwise_binary"(%arg0, %1) {operation = "minimum"} : (tensor<9xf32>, tensor<f32>) -> tensor<9xf32>
  %3 = "nn.elementwise_binary"(%0, %2) {operation = "maximum"} : (tensor<f32>, tensor<9xf32>) -> tensor<9xf32>
  return %3 : tensor<9xf32>
}

// -----

// A quantized bound is a real number, and not its code.
// FIRES: bound_as_clamp
// CHECK: {function = "clamp", min = 2.0
func.func @main(%arg0: tensor<9x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<9x!quant.uniform<i8:f32, 0.5:3>>) {
  %0 = "nn.constant"() {value = dense<7> : tensor<i8>} : () -> tensor<!quant.uniform<i8:f32, 0.25:-1>>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "maximum"} : (tensor<9x!quant.uniform<i8:f32, 0.5:3>>, tensor<!quant.uniform<i8:f32, 0.25:-1>>) -> tensor<9x!quant.uniform<i8:f32, 0.5:3>>
  return %1 : tensor<9x!quant.uniform<i8:f32, 0.5:3>>
}

// -----

// A maximum that also rescales stays.
// SPARED BY: bound_as_clamp
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<9x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<9x!quant.uniform<i8:f32, 0.25:-1>>) {
  %0 = "nn.constant"() {value = dense<7> : tensor<i8>} : () -> tensor<!quant.uniform<i8:f32, 0.25:-1>>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "maximum"} : (tensor<9x!quant.uniform<i8:f32, 0.5:3>>, tensor<!quant.uniform<i8:f32, 0.25:-1>>) -> tensor<9x!quant.uniform<i8:f32, 0.25:-1>>
  return %1 : tensor<9x!quant.uniform<i8:f32, 0.25:-1>>
}

// -----

// So does one with a bound for each element.
// SPARED BY: bound_as_clamp
// CHECK: nn.elementwise_binary
func.func @main(%arg0: tensor<2xf32>) -> (tensor<2xf32>) {
  %0 = "nn.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "nn.elementwise_binary"(%arg0, %0) {operation = "maximum"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// -----

// Clamps of differing quantization each round.
// SPARED BY: compose_clamps
// CHECK: nn.activation
// CHECK-NEXT: nn.activation
func.func @main(%arg0: tensor<9x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<9x!quant.uniform<i8:f32, 0.5:3>>) {
  %0 = "nn.activation"(%arg0) {function = "relu"} : (tensor<9x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<9x!quant.uniform<i8:f32, 0.25:-1>>
  %1 = "nn.activation"(%0) {function = "clamp", max = 6.0 : f32, min = 0.0 : f32} : (tensor<9x!quant.uniform<i8:f32, 0.25:-1>>) -> tensor<9x!quant.uniform<i8:f32, 0.5:3>>
  return %1 : tensor<9x!quant.uniform<i8:f32, 0.5:3>>
}

// -----

// The first is also an output.
// SPARED BY: compose_clamps
// CHECK: nn.activation
// CHECK-NEXT: "nn.activation"(%0)
func.func @main(%arg0: tensor<9xf32>) -> (tensor<9xf32>, tensor<9xf32>) {
  %0 = "nn.activation"(%arg0) {function = "relu"} : (tensor<9xf32>) -> tensor<9xf32>
  %1 = "nn.activation"(%0) {function = "clamp", max = 1.0 : f32, min = -1.0 : f32} : (tensor<9xf32>) -> tensor<9xf32>
  return %0, %1 : tensor<9xf32>, tensor<9xf32>
}

// -----

// No code lies below this zero point.
// FIRES: identity_clamp
// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%arg0: tensor<9x!quant.uniform<i8:f32, 0.5:-128>>) -> (tensor<9x!quant.uniform<i8:f32, 0.5:-128>>) {
  %0 = "nn.activation"(%arg0) {function = "relu"} : (tensor<9x!quant.uniform<i8:f32, 0.5:-128>>) -> tensor<9x!quant.uniform<i8:f32, 0.5:-128>>
  return %0 : tensor<9x!quant.uniform<i8:f32, 0.5:-128>>
}

// -----

// Here some do.
// SPARED BY: identity_clamp
// CHECK: nn.activation
func.func @main(%arg0: tensor<9x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<9x!quant.uniform<i8:f32, 0.5:3>>) {
  %0 = "nn.activation"(%arg0) {function = "relu"} : (tensor<9x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<9x!quant.uniform<i8:f32, 0.5:3>>
  return %0 : tensor<9x!quant.uniform<i8:f32, 0.5:3>>
}
