// The command line. Exit 0: done. Exit 1: refused or failed, with one message. Exit 2: bad usage.
#include <CLI/CLI.hpp>
#include <csignal>

#include "doppio/cli/commands.h"

namespace doppio::cli {
namespace {

struct CommandLine {
  ModelFiles files;
  DeviceOptions options;
  std::string precision = "fp32";
  bool json = false;
  std::vector<std::string> folders;
  std::string name;
};

void AddDeviceOptions(CLI::App& command, CommandLine& line) {
  const auto set_device = [&line](const std::string& text) {
    try {
      line.options.device = ParseDevice(text);
    } catch (const Error& error) {
      throw CLI::ValidationError("--device", error.what());
    }
  };
  command.add_option_function<std::string>("--device", set_device, "Run there, whatever the nets say")
      ->type_name("cpu|cuda[:N]");
  command.add_option("--precision", line.precision, "Only fp32, the default, is available")
      ->check(CLI::IsMember({"fp32", "tf32", "fp16", "bf16"}));
  command.add_option("--threads", line.options.threads, "CPU threads (default: all)")
      ->check(CLI::Range(1, 1024));
  command.add_flag("--no-optimize")->description("Run operators one by one, as every net is run at present");
  command.add_option("--root")
      ->description("The folder that file operators may reach; there are none at present")
      ->check(CLI::ExistingDirectory);
}

void AddModelOptions(CLI::App& command, CommandLine& line) {
  const auto add_inputs = [&line](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const size_t sign = pair.find('=');
      if (sign == 0 || sign == std::string::npos)
        throw CLI::ValidationError("--input", Printable(pair) + " is not NAME=FILE");
      line.files.inputs.emplace_back(pair.substr(0, sign), pair.substr(sign + 1));
    }
  };
  const auto set = [](std::filesystem::path& path) {
    return [&path](const std::string& text) { path = text; };
  };
  // Each of these is taken whole. By default, a value in brackets would be split at its commas.
  const auto repeated = [](CLI::Option* option) { option->allow_extra_args(false); };
  command
      .add_option_function<std::string>(
          "MODEL", set(line.files.model),
          "A binary or text NetDef, or a folder with predict_net.pb and init_net.pb")
      ->required();
  command.add_option_function<std::string>("--init", set(line.files.init), "The net that makes the weights")
      ->type_name("NET");
  repeated(
      command
          .add_option_function<std::vector<std::string>>("--input", add_inputs, "One input, from .npy or .pb")
          ->type_name("NAME=FILE"));
  command.add_option_function<std::string>("--inputs", set(line.files.tensors), "Inputs from a TensorProtos")
      ->type_name("TENSORS.pb");
  repeated(
      command.add_option("--fetch", line.files.fetches, "A blob to give out (default: the net's outputs)")
          ->type_name("NAME"));
  command.add_option("--out", line.files.out, "Where the outputs go (default: a summary on stdout)")
      ->type_name("OUT.pb|OUT.npy|DIR/");
  AddDeviceOptions(command, line);
}

int Main(int argc, char** argv) {
  const auto start = std::chrono::steady_clock::now();
  CommandLine line;
  CLI::App app("Runs Caffe2 nets.", "doppio");
  app.set_version_flag("--version", "doppio " DOPPIO_VERSION);
  app.require_subcommand(1);
  CLI::App& run = *app.add_subcommand("run", "Run a net");
  CLI::App& bench = *app.add_subcommand("bench", "Time a net and its operators");
  CLI::App& check = *app.add_subcommand("check", "Check folders of cases against their expected outputs");
  CLI::App& ops = *app.add_subcommand("ops", "List the operators, or explain one");
  AddModelOptions(run, line);
  AddModelOptions(bench, line);
  bench.add_flag("--json", line.json, "Print JSON");
  check.add_option("DIR", line.folders, "Searched for folders that hold a net.pbtxt")->required();
  AddDeviceOptions(check, line);
  ops.add_option("NAME", line.name, "An operator");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  Enforce(line.precision == "fp32",
          "--precision {} is not available: nets run at the precision of their tensors", line.precision);
  if (run) Run(line.files, line.options);
  if (bench) Bench(line.files, line.options, line.json, start);
  if (ops) Ops(line.name);
  const bool passed = !check || Check(line.folders, line.options);
  Enforce(std::fflush(stdout) == 0 && std::ferror(stdout) == 0, "cannot write to stdout");
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace doppio::cli

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // so that warnings fall between lines
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit is then a failed write, which is cleaned up
  try {
    return doppio::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "doppio: %s\n", error.what());
    return 1;
  }
}
