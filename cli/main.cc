// The command line. Exit 0: done. Exit 1: refused or failed, with one message. Exit 2: bad usage.
#include <CLI/CLI.hpp>
#include <csignal>

#include "doppio/cli/commands.h"

namespace doppio::cli {
namespace {

struct CommandLine {
  ModelFiles files;
  DeviceOptions options;
  BenchOptions bench{.start = std::chrono::steady_clock::now()};
  Comparison comparison{{.device = kHost, .optimize = false}};
  TopClasses top;
  std::vector<std::string> shapes;
  bool dot = false;
  bool markdown = false;
  std::vector<std::string> folders;
  std::string name;
};

// Each of its values is taken whole. By default, one in brackets would be split at its commas.
void Repeated(CLI::Option* option) { option->allow_extra_args(false); }

CLI::Option* AddPath(CLI::App& command, const std::string& name, auto& path, const std::string& help) {
  return command.add_option_function<std::string>(
      name, [&path](const std::string& text) { path = text; }, help);
}

void AddRoot(CLI::App& command, CommandLine& line) {
  AddPath(command, "--root", line.options.root,
          "The only folder that Load and Save may reach (default: the current one)")
      ->check(CLI::ExistingDirectory);
}

void AddImageOptions(CLI::App& command, ImageOptions& image) {
  CLI::App& group = *command.add_option_group("Images", "For JPEG and PNG inputs, and a PNG output");
  const auto add_list = [&](const char* name, auto& values, char delimiter, int most, const char* help) {
    return group.add_option(name, values, help)
        ->delimiter(delimiter)
        ->allow_extra_args(false)
        ->expected(1, most);
  };
  const CLI::Range side(1, 1 << 16);
  add_list("--resize", image.resize, 'x', 2, "The shorter side's new length, or both sides'")
      ->type_name("N|HxW")
      ->check(side);
  add_list("--crop", image.crop, 'x', 2, "Then keep this much of the middle")
      ->type_name("N|HxW")
      ->check(side);
  add_list("--mean", image.mean, ',', 3, "Taken from the values, which are 0 to 255")->type_name("A[,B,C]");
  add_list("--std", image.deviation, ',', 3, "What they are then divided by")->type_name("A[,B,C]");
  group.add_option("--channels", image.channels, "Default: bgr. With alpha, the tensor is uint8")
      ->transform(CLI::IsMember({"bgr", "rgb", "gray", "bgra", "rgba"}, CLI::ignore_case));
  group
      .add_option_function<std::string>(
          "--order", [&image](const std::string& order) { image.channels_last = order == "NHWC"; },
          "Default: that of the image's first reader")
      ->transform(CLI::IsMember({"NCHW", "NHWC"}, CLI::ignore_case));
}

void AddDevice(CLI::App& command, const char* name, DeviceOptions& options, const char* help) {
  const auto set_device = [&options, name](const std::string& text) {
    try {
      options.device = ParseDevice(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  command.add_option_function<std::string>(name, set_device, help)->type_name("cpu|cuda[:N]");
}

void AddPrecision(CLI::App& command, const char* name, DeviceOptions& options, const char* help) {
  const auto set = [&options](const std::string& text) {
    options.compile.precision =
        static_cast<Precision>(std::ranges::find(kPrecisionNames, text) - kPrecisionNames.begin());
  };
  command.add_option_function<std::string>(name, set, help)
      ->check(CLI::IsMember(std::vector<std::string>(kPrecisionNames.begin(), kPrecisionNames.end())));
}

void AddDeviceOptions(CLI::App& command, CommandLine& line) {
  AddDevice(command, "--device", line.options, "Run there, whatever the nets say");
  AddPrecision(command, "--precision", line.options,
               "Of convolutions and fully connected layers (default: fp32)");
  command.add_option("--threads", line.options.threads, "CPU threads (default: all)")
      ->check(CLI::Range(1, 1024));
  command.add_flag_callback(
      "--no-optimize", [&line] { line.options.optimize = false; },
      "Run the operators one by one, as they stand");
  std::vector<std::string> passes;
  for (const PassReport& pass : kPasses) passes.emplace_back(pass.name);
  const auto skip = [&line](const std::vector<std::string>& names) {
    line.options.compile.skipped_passes = {names.begin(), names.end()};
  };
  Repeated(command.add_option_function<std::vector<std::string>>("--skip-pass", skip, "Compile without it")
               ->delimiter(',')
               ->check(CLI::IsMember(passes)));
  AddRoot(command, line);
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
  AddPath(command, "MODEL", line.files.model,
          "A binary or text NetDef, a folder with predict_net.pb and init_net.pb, or a Predictor minidb")
      ->required();
  AddPath(command, "--init", line.files.init, "The net that makes the weights, or a minidb of them")
      ->type_name("NET");
  Repeated(command
               .add_option_function<std::vector<std::string>>("--input", add_inputs,
                                                              "One input, from .npy, .pb, JPEG or PNG")
               ->type_name("NAME=FILE"));
  AddPath(command, "--inputs", line.files.tensors, "Inputs from a TensorProtos")->type_name("TENSORS.pb");
  AddImageOptions(command, line.files.image);
}

void AddRunOptions(CLI::App& command, CommandLine& line) {
  AddModelOptions(command, line);
  Repeated(
      command.add_option("--fetch", line.files.fetches, "A blob to give out (default: the net's outputs)")
          ->type_name("NAME"));
  command.add_option("--out", line.files.out, "Where the outputs go (default: a summary on stdout)")
      ->type_name("OUT.pb|OUT.npy|OUT.png|DIR/");
  AddDeviceOptions(command, line);
}

void AddShapes(CLI::App& command, CommandLine& line) {
  Repeated(
      command.add_option("--shape", line.shapes, "An input's shape, as in data=1,3,224,224 or ids=64:int32")
          ->type_name("NAME=DIMS[:TYPE]"));
}

void AddComparison(CLI::App& command, CommandLine& line) {
  DeviceOptions& reference = line.comparison.reference;
  AddDevice(command, "--reference-device", reference, "Where the reference runs (default: cpu)");
  command.add_flag("--reference-optimize", reference.optimize, "Compile the reference too");
  command.add_option("--tolerance", line.comparison.tolerance,
                     "Of an element's size plus the typical one (default: 0.001, more in a lower precision)");
}

int Main(int argc, char** argv) {
  CommandLine line;
  CLI::App app("Runs Caffe2 nets.", "doppio");
  app.set_version_flag("--version", "doppio " DOPPIO_VERSION);
  app.require_subcommand(1);
  CLI::App& run = *app.add_subcommand("run", "Run a net");
  CLI::App& bench = *app.add_subcommand("bench", "Time a net and its operators");
  CLI::App& inspect = *app.add_subcommand("inspect", "Describe a model without running it");
  CLI::App& optimize =
      *app.add_subcommand("optimize", "Say what the compiler does to a net, and write the result");
  CLI::App& compare = *app.add_subcommand(
      "compare", "Run a net in two ways, and name the first operator that differs or gives NaN");
  CLI::App& check = *app.add_subcommand("check", "Check folders of cases against their expected outputs");
  CLI::App& ops = *app.add_subcommand("ops", "List the operators, or explain one");
  AddRunOptions(run, line);
  run.add_option("--top", line.top.count, "Print each row's K best classes")
      ->type_name("K")
      ->check(CLI::PositiveNumber);
  AddPath(run, "--labels", line.top.labels, "Their names, one to a line (alone, it means --top 5)")
      ->type_name("FILE");
  AddModelOptions(inspect, line);
  AddRoot(inspect, line);
  AddShapes(inspect, line);
  inspect.add_flag("--dot", line.dot, "Print the graph for Graphviz instead");
  AddRunOptions(bench, line);
  bench.add_flag("--json", line.bench.json, "Print JSON");
  AddPath(bench, "--trace", line.bench.trace, "Write a few runs' operators for Perfetto or chrome://tracing")
      ->type_name("FILE.json");
  AddRunOptions(optimize, line);
  AddShapes(optimize, line);
  optimize.get_option("--out")
      ->description("The folder for predict_net.pb and init_net.pb")
      ->type_name("DIR");
  optimize.remove_option(optimize.get_option("--no-optimize"));
  AddRunOptions(compare, line);
  compare.remove_option(compare.get_option("--out"));
  AddComparison(compare, line);
  check.add_option("DIR", line.folders, "Searched for folders that hold a net.pbtxt")->required();
  AddDeviceOptions(check, line);
  ops.add_flag("--markdown", line.markdown, "Explain all, as docs/operators.md does")
      ->excludes(ops.add_option("NAME", line.name, "An operator"));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  Enforce(line.options.optimize || line.options.compile.precision == Precision::kFp32,
          "a lower precision needs the compiler, which is turned off");
  if (!line.top.labels.empty() && line.top.count == 0) line.top.count = 5;
  if (run) Run(line.files, line.options, line.top);
  if (inspect) Inspect(line.files, line.options, line.shapes, line.dot);
  if (bench) Bench(line.files, line.options, line.bench);
  if (optimize) Optimize(line.files, line.options, line.shapes);
  if (ops) Ops(line.name, line.markdown);
  line.comparison.reference.threads = line.options.threads;
  line.comparison.reference.root = line.options.root;
  const bool passed = compare ? Compare(line.files, line.options, line.comparison)
                              : !check || Check(line.folders, line.options);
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
