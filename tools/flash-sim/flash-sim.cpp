// Runs a command with the stand-in libcuda.so.1 first on its library path.

#include "Message.h"
#include "Settings.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <getopt.h>
#include <unistd.h>

using namespace flashsim;
namespace fs = std::filesystem;

namespace {

constexpr const char *kUsage = R"(usage: flash-sim [OPTIONS] -- COMMAND [ARGUMENTS]

Runs COMMAND against a simulated CUDA driver, which interprets its kernels' PTX.
A fault in a kernel ends the command with status 70.

  --arch NAME          sm_70, sm_75, sm_80 (the default), sm_86, sm_89, sm_90, sm_100, sm_120,
                       or none for a driver without a card
  --seed N             vary the order in which warps run (0, the default, is index order)
  --multiprocessors N  report N multiprocessors instead of the card's own number
  --driver-version N   report this version of CUDA, as in 12080 for 12.8, instead of 13.0
  --registers N        act as if ptxas had given each thread of a kernel with launch bounds N
  --worst-rounding     truncate in tensor cores, and put ex2 and rcp at their worst permitted error
  --stats              print each kernel's counts when the command ends
  --stats-json FILE    write them to FILE as JSON
  --save-ptx FOLDER    write each module that is loaded as text to FOLDER/KERNEL.ptx
  --lenient            allow uncalibrated forms, and two liberties that Triton takes with wgmma
  --version            print Flash's version
)";

[[noreturn]] void refuse(Pieces reason) {
  warn(reason);
  std::exit(2);
}

void setNumber(const char *variable, const char *option, std::string_view text) {
  if (text.empty() || text.size() > 9 || text.find_first_not_of("0123456789") != text.npos)
    refuse({option, " takes a number from 0 to 999999999, not '", text, "'"});
  setenv(variable, std::string(text).c_str(), 1);
}

void setArchitecture(const char *name) {
  if (!findArchitecture(name) && std::string_view(name) != "none") {
    std::string known;
    for (const Architecture &architecture : kArchitectures)
      known += cat({architecture.name, ", "});
    refuse({"unknown architecture '", name, "'; choose from ", known, "none"});
  }
  setenv(kArchVariable, name, 1);
}

/// Empties the file now, so that a command which never reaches the driver leaves no stale counts.
void setStatisticsFile(const char *path) {
  std::FILE *file = std::fopen(path, "w");
  if (!file)
    refuse({"cannot write ", path, ": ", std::strerror(errno)});
  std::fclose(file);
  setenv(kStatsJsonVariable, fs::absolute(path).c_str(), 1);
}

void setPtxFolder(const char *path) {
  if (std::error_code error; fs::create_directories(path, error), error)
    refuse({"cannot make ", path, ": ", error.message()});
  setenv(kSavePtxVariable, fs::absolute(path).c_str(), 1);
}

void putDriverOnLibraryPath() {
#ifdef FLASH_SIM_ISA
  if (!__builtin_cpu_supports(FLASH_SIM_ISA))
    refuse({"this copy was built for " FLASH_SIM_ISA ", which this processor lacks; "
            "configure with -DFLASH_SIM_ISA= for one that runs anywhere"});
#endif
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path() / FLASH_SIM_DRIVER_DIR;
  if (!fs::exists(folder / "libcuda.so.1"))
    refuse({"the stand-in driver is missing from ", folder.c_str()});
  std::string path = folder.lexically_normal();
  if (const char *rest = std::getenv("LD_LIBRARY_PATH"); rest && *rest)
    path += cat({":", rest});
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
}

} // namespace

int main(int argc, char **argv) {
  const option options[] = {{"arch", required_argument, nullptr, 'a'},
                            {"seed", required_argument, nullptr, 's'},
                            {"multiprocessors", required_argument, nullptr, 'm'},
                            {"driver-version", required_argument, nullptr, 'd'},
                            {"registers", required_argument, nullptr, 'r'},
                            {"worst-rounding", no_argument, nullptr, 'w'},
                            {"stats", no_argument, nullptr, 'p'},
                            {"stats-json", required_argument, nullptr, 'j'},
                            {"save-ptx", required_argument, nullptr, 'x'},
                            {"lenient", no_argument, nullptr, 'l'},
                            {"version", no_argument, nullptr, 'v'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  setArchitecture("sm_80");
  for (int key; (key = getopt_long(argc, argv, "+h", options, nullptr)) != -1;) {
    switch (key) {
    case 'a':
      setArchitecture(optarg);
      break;
    case 's':
      setNumber(kSeedVariable, "--seed", optarg);
      break;
    case 'm':
      setNumber(kMultiprocessorsVariable, "--multiprocessors", optarg);
      break;
    case 'd':
      setNumber(kDriverVersionVariable, "--driver-version", optarg);
      break;
    case 'r':
      setNumber(kRegistersVariable, "--registers", optarg);
      break;
    case 'w':
      setenv(kWorstRoundingVariable, "1", 1);
      break;
    case 'p':
      setenv(kStatsVariable, "1", 1);
      break;
    case 'j':
      setStatisticsFile(optarg);
      break;
    case 'x':
      setPtxFolder(optarg);
      break;
    case 'l':
      setenv(kLenientVariable, "1", 1);
      break;
    case 'v':
      std::puts("flash-sim " FLASH_VERSION);
      return 0;
    case 'h':
      std::fputs(kUsage, stdout);
      return 0;
    default:
      refuse({"see flash-sim --help"});
    }
  }
  if (optind == argc)
    refuse({"no command to run; see flash-sim --help"});

  putDriverOnLibraryPath();
  execvp(argv[optind], argv + optind);
  warn({"cannot run ", argv[optind], ": ", std::strerror(errno)});
  return 127;
}
