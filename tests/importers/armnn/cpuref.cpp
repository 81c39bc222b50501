// Runs a file on Arm NN's CpuRef, for record.py. Link it with -larmnn -larmnnSerializer.
//
//     cpuref FILE.armnn FOLDER in0 in1 out0
//
// Each name has a binding id, and is a file of raw elements in FOLDER. The network is also
// serialized anew, to FOLDER/again.armnn. BACKENDS names the folder of CpuRef's library.

#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>
#include <armnnSerializer/ISerializer.hpp>
#include <cstdlib>
#include <fstream>
#include <map>

std::vector<uint8_t> Read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

int main(int count, char** arguments) {
  std::string folder = std::string(arguments[2]) + "/";
  auto network =
      armnnDeserializer::IDeserializer::Create()->CreateNetworkFromBinary(Read(arguments[1]));
  auto serializer = armnnSerializer::ISerializer::Create();
  std::ofstream again(folder + "again.armnn", std::ios::binary);
  serializer->Serialize(*network);
  serializer->SaveSerializedToStream(again);

  armnn::IRuntime::CreationOptions options;
  if (const char* path = std::getenv("BACKENDS")) options.m_DynamicBackendsPath = path;
  auto runtime = armnn::IRuntime::Create(options);
  auto optimized = armnn::Optimize(*network, {"CpuRef"}, runtime->GetDeviceSpec());
  armnn::NetworkId id;
  if (runtime->LoadNetwork(id, std::move(optimized)) != armnn::Status::Success) return 1;

  std::map<std::string, std::vector<uint8_t>> given, found;
  armnn::InputTensors inputs;
  armnn::OutputTensors outputs;
  for (std::string name : std::vector<std::string>(arguments + 3, arguments + count)) {
    int binding = std::stoi(name.substr(name[0] == 'i' ? 2 : 3));
    if (name[0] == 'i') {
      auto info = runtime->GetInputTensorInfo(id, binding);
#if ARMNN_MAJOR_VERSION > 22
      info.SetConstant();
#endif
      given[name] = Read(folder + name);
      inputs.push_back({binding, armnn::ConstTensor(info, given[name].data())});
    } else {
      auto info = runtime->GetOutputTensorInfo(id, binding);
      found[name].resize(info.GetNumBytes());
      outputs.push_back({binding, armnn::Tensor(info, found[name].data())});
    }
  }
  if (runtime->EnqueueWorkload(id, inputs, outputs) != armnn::Status::Success) return 1;
  for (auto& [name, bytes] : found) {
    std::ofstream file(folder + name, std::ios::binary);
    file.write(reinterpret_cast<char*>(bytes.data()), bytes.size());
  }
}
