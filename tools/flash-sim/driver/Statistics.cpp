#include "driver/Statistics.h"

#include "Settings.h"
#include "machine/Block.h"

namespace flashsim {
namespace {

using Counts = std::vector<std::pair<std::string_view, uint64_t>>;

struct LaunchRecord {
  std::string_view kernel;
  Counts counts;
};

struct Records {
  HostCounts host;
  std::vector<std::shared_ptr<Program>> programs;
  std::vector<LaunchRecord> launches;
};

Records &records() {
  static auto *instance = new Records; // Never destroyed: it is read as the process exits.
  return *instance;
}

/// An instruction counts once for each warp that executes it with any lane enabled.
uint64_t timesExecuted(const Program &program, size_t pc) {
  return program.code[pc].flags & Instruction::Continued ? 0 : program.profile.executed[pc];
}

Counts totals(const Program &program) {
  uint64_t instructions = 0, tensorCore = 0, conflicts = 0;
  uint64_t mainLoopInstructions = 0, mainLoopConflicts = 0;
  for (size_t pc = 0; pc < program.code.size(); ++pc) {
    const Site &site = program.sites[pc];
    const uint64_t times = timesExecuted(program, pc);
    instructions += times;
    tensorCore += program.code[pc].flags & Instruction::TensorCore ? times : 0;
    conflicts += site.bankConflicts;
    mainLoopInstructions += site.inMainLoop ? times : 0;
    mainLoopConflicts += site.inMainLoop ? site.bankConflicts : 0;
  }
  const Profile &profile = program.profile;
  return {{"blocks", profile.blocks},
          {"instructions", instructions},
          {"main_loop_instructions", mainLoopInstructions},
          {"tensor_core_instructions", tensorCore},
          {"bank_conflicts", conflicts},
          {"main_loop_bank_conflicts", mainLoopConflicts},
          {"global_bytes_read", profile.globalRead.bytes},
          {"global_sectors_read", profile.globalRead.sectors},
          {"global_bytes_written", profile.globalWritten.bytes},
          {"global_sectors_written", profile.globalWritten.sectors}};
}

Counts kernelCounts(const Program &program) {
  Counts counts = totals(program);
  counts.insert(counts.begin(), {"launches", program.profile.launches});
  return counts;
}

Counts driverCounts() {
  const HostCounts &host = hostCounts();
  return {{"copies_to_device", host.copiesToDevice},   {"bytes_to_device", host.bytesToDevice},
          {"copies_to_host", host.copiesToHost},       {"bytes_to_host", host.bytesToHost},
          {"copies_on_device", host.copiesOnDevice},   {"allocations", host.allocations},
          {"synchronizations", host.synchronizations}, {"graph_launches", host.graphLaunches}};
}

/// By opcode, most frequent first.
Counts instructionKinds(const Program &program) {
  std::map<std::string_view, uint64_t> kinds;
  for (size_t pc = 0; pc < program.code.size(); ++pc)
    if (const uint64_t times = timesExecuted(program, pc))
      kinds[program.sites[pc].opcode] += times;
  Counts counts(kinds.begin(), kinds.end());
  std::ranges::sort(counts, {},
                    [](const auto &kind) { return std::pair(~kind.second, kind.first); });
  return counts;
}

std::string readable() {
  std::string out = cat({"flash-sim: statistics for ", settings().architecture->name, "\n"});
  const auto row = [&](std::string_view indent, uint64_t count, std::string_view label) {
    const std::string digits = cat({count});
    out += cat({indent, std::string(14 - std::min<size_t>(digits.size(), 14), ' '), digits, "  ",
                label, "\n"});
  };
  const auto rows = [&](const Counts &counts) {
    for (const auto &[key, count] : counts) {
      std::string label(key);
      std::ranges::replace(label, '_', ' ');
      row("", count, label);
    }
  };
  rows(driverCounts());
  for (const std::shared_ptr<Program> &program : records().programs) {
    out += cat({"kernel ", program->function->name, "\n"});
    rows(kernelCounts(*program));
    out += "  instructions by kind\n";
    for (const auto &[opcode, count] : instructionKinds(*program))
      row("", count, opcode);
    const char *heading = "  bank conflicts by instruction\n";
    for (size_t pc = 0; pc < program->code.size(); ++pc)
      if (const Site &site = program->sites[pc]; site.bankConflicts)
        row(std::exchange(heading, ""), site.bankConflicts,
            cat({site.inMainLoop ? "main loop, " : "", describeSite(*program, pc)}));
  }
  return out;
}

/// PTX instructions and names hold no quotes or backslashes, except in comments.
std::string quoted(std::string_view text) {
  std::string out(text);
  std::erase_if(out, [](char c) { return c == '"' || c == '\\'; });
  return cat({"\"", out, "\""});
}

void append(std::string &list, Pieces item, const char *separator = ", ") {
  list += list.empty() ? "" : separator;
  list += cat(item);
}

std::string members(const Counts &counts) {
  std::string out;
  for (const auto &[key, count] : counts)
    append(out, {quoted(key), ": ", count});
  return out;
}

std::string kernelJson(const Program &program) {
  std::string forms, conflicts;
  for (const std::string &form : program.profile.forms)
    append(forms, {quoted(form)});
  for (size_t pc = 0; pc < program.code.size(); ++pc)
    if (const Site &site = program.sites[pc]; site.bankConflicts)
      append(conflicts, {"{\"instruction\": ", quoted(textOf(program, pc)),
                         ", \"main_loop\": ", site.inMainLoop ? "true, " : "false, ",
                         members({{"line", lineOf(program, pc)},
                                  {"executed", program.profile.executed[pc]},
                                  {"conflicts", site.bankConflicts}}),
                         "}"});
  return cat({"{\"name\": ", quoted(program.function->name), ", ", members(kernelCounts(program)),
              ",\n   \"instructions_by_kind\": {", members(instructionKinds(program)),
              "},\n   \"bank_conflicts_by_instruction\": [", conflicts, "],\n   \"forms\": [",
              forms, "]}"});
}

std::string json() {
  std::string kernels, launches;
  for (const std::shared_ptr<Program> &program : records().programs)
    append(kernels, {"\n  ", kernelJson(*program)}, ",");
  for (const LaunchRecord &launch : records().launches)
    append(launches, {"\n  {\"name\": ", quoted(launch.kernel), ", ", members(launch.counts), "}"},
           ",");
  return cat({"{\"arch\": ", quoted(settings().architecture->name), ",\n \"host\": {",
              members(driverCounts()), "},\n \"kernels\": [", kernels, "],\n \"launches\": [",
              launches, "]}\n"});
}

} // namespace

HostCounts &hostCounts() { return records().host; }

void runAndCount(const Launch &launch) {
  if (!settings().wantsStatistics()) {
    runGrid(launch);
    return;
  }
  const Program &program = *launch.program;
  if (program.profile.launches == 0)
    records().programs.push_back(launch.program);
  const Counts before = totals(program);
  runGrid(launch);
  Counts counts = totals(program);
  for (size_t i = 0; i < counts.size(); ++i)
    counts[i].second -= before[i].second;
  records().launches.push_back({program.function->name, std::move(counts)});
}

void reportStatistics() {
  if (settings().printStatistics)
    std::fputs(readable().c_str(), stderr);
  if (const char *path = settings().statisticsFile) {
    std::FILE *file = std::fopen(path, "w");
    if (!file || std::fputs(json().c_str(), file) < 0 || std::fclose(file) != 0)
      stop({"cannot write ", path});
  }
}

} // namespace flashsim
