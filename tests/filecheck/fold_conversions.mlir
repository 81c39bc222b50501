// RUN: fold-conversions

// FIRES: identity_conversion
// CHECK: return %arg0, %arg1
func.func @main(%arg0: tensor<2xf32>, %arg1: tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<2xf32>, tensor<2x!quant.uniform<i8:f32, 0.5:3>>) {
  %0 = "nn.cast"(%arg0) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "nn.quantize"(%arg1) : (tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<2x!quant.uniform<i8:f32, 0.5:3>>
  return %0, %1 : tensor<2xf32>, tensor<2x!quant.uniform<i8:f32, 0.5:3>>
}

// -----

// SPARED BY: identity_conversion
// CHECK: nn.quantize
func.func @main(%arg0: tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<2x!quant.uniform<i8:f32, 0.25:-1>>) {
  %0 = "nn.quantize"(%arg0) : (tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<2x!quant.uniform<i8:f32, 0.25:-1>>
  return %0 : tensor<2x!quant.uniform<i8:f32, 0.25:-1>>
}

// -----

// FIRES: inverse_conversions
// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%arg0: tensor<2xf16>) -> (tensor<2xf16>) {
  %0 = "nn.convert_fp16_to_fp32"(%arg0) : (tensor<2xf16>) -> tensor<2xf32>
  %1 = "nn.convert_fp32_to_fp16"(%0) : (tensor<2xf32>) -> tensor<2xf16>
  return %1 : tensor<2xf16>
}

// -----

// Narrowing first rounds.
// SPARED BY: inverse_conversions
// CHECK: nn.convert_fp32_to_fp16
// CHECK-NEXT: nn.convert_fp16_to_fp32
func.func @main(%arg0: tensor<2xf32>) -> (tensor<2xf32>) {
  %0 = "nn.convert_fp32_to_fp16"(%arg0) : (tensor<2xf32>) -> tensor<2xf16>
  %1 = "nn.convert_fp16_to_fp32"(%0) : (tensor<2xf16>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// -----

// A float32 does not hold every int32.
// SPARED BY: inverse_conversions
// CHECK: nn.cast
// CHECK-NEXT: nn.cast
func.func @main(%arg0: tensor<2xi32>) -> (tensor<2xi32>) {
  %0 = "nn.cast"(%arg0) : (tensor<2xi32>) -> tensor<2xf32>
  %1 = "nn.cast"(%0) : (tensor<2xf32>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}

// -----

// FIRES: inverse_quantization
// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%arg0: tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<2x!quant.uniform<i8:f32, 0.5:3>>) {
  %0 = "nn.dequantize"(%arg0) : (tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<2xf32>
  %1 = "nn.quantize"(%0) : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32, 0.5:3>>
  return %1 : tensor<2x!quant.uniform<i8:f32, 0.5:3>>
}

// -----

// The quantization differs.
// SPARED BY: inverse_quantization
// CHECK: nn.dequantize
// CHECK-NEXT: nn.quantize
func.func @main(%arg0: tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> (tensor<2x!quant.uniform<i8:f32, 0.25:-1>>) {
  %0 = "nn.dequantize"(%arg0) : (tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<2xf32>
  %1 = "nn.quantize"(%0) : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32, 0.25:-1>>
  return %1 : tensor<2x!quant.uniform<i8:f32, 0.25:-1>>
}

// -----

// Quantizing first rounds.
// SPARED BY: inverse_quantization
// CHECK: nn.quantize
// CHECK-NEXT: nn.dequantize
func.func @main(%arg0: tensor<2xf32>) -> (tensor<2xf32>) {
  %0 = "nn.quantize"(%arg0) : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32, 0.5:3>>
  %1 = "nn.dequantize"(%0) : (tensor<2x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
