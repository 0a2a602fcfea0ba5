// Entry points for streams, events and graphs.

#include "driver/Driver.h"
#include "driver/Statistics.h"

#include <chrono>
#include <list>
#include <thread>
#include <utility>
#include <vector>

namespace flashsim {

/// A piece of queued work, after those that it must follow.
struct Task {
  Work work;
  std::vector<std::shared_ptr<Task>> after;
};
using TaskPointer = std::shared_ptr<Task>;

/// Captured work, in the order of capture, which respects every dependency.
using Graph = std::vector<Work>;

enum CaptureMode { GlobalCapture, ThreadLocalCapture, RelaxedCapture };

struct Capture {
  Stream *origin;
  int mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph = {};
  bool invalidated = false;
};

struct Event {
  TaskPointer task;
  std::weak_ptr<Capture> capture;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

struct Stream {
  Context *context;
  bool blocking; ///< Ordered with the default stream.
  TaskPointer last = nullptr;
  std::shared_ptr<Capture> capture = nullptr;
  bool destroyed = false;
};

namespace {

/// The first is the default stream. Never destroyed: it is read as the process exits.
std::list<Stream> &streams() {
  static auto *all = new std::list<Stream>{{nullptr, true}, {nullptr, true}};
  return *all;
}

Stream &defaultStream() { return streams().front(); }

Stream &resolve(Stream *handle) {
  // Besides null there are CU_STREAM_LEGACY, and CU_STREAM_PER_THREAD, which all threads share
  // here.
  if (const auto number = reinterpret_cast<uintptr_t>(handle); number <= 2)
    return number == 2 ? *std::next(streams().begin()) : defaultStream();
  for (Stream &stream : streams())
    if (&stream == handle && !stream.destroyed)
      return stream;
  throw Refusal{InvalidHandle};
}

void finish(const TaskPointer &target) {
  for (std::vector<TaskPointer> stack = {target}; !stack.empty();) {
    const TaskPointer task = stack.back();
    if (task && !task->after.empty()) {
      stack.push_back(std::move(task->after.back()));
      task->after.pop_back();
      continue;
    }
    stack.pop_back();
    if (task && task->work)
      std::exchange(task->work, nullptr)();
  }
}

[[noreturn]] void invalidate(Capture &capture, Result result, const char *what) {
  capture.invalidated = true;
  refuse(result, {what, " is not allowed while a stream is being captured"});
}

void append(Stream &stream, Work work, TaskPointer alsoAfter = nullptr) {
  if (stream.capture) {
    require(!stream.capture->invalidated, CaptureInvalidated);
    if (work)
      stream.capture->graph.push_back(std::move(work));
    return;
  }
  Task task{std::move(work), {stream.last, std::move(alsoAfter)}};
  for (Stream &other : streams()) {
    if (!other.blocking || !stream.blocking ||
        (&stream == &defaultStream()) == (&other == &defaultStream()))
      continue;
    if (other.capture)
      invalidate(*other.capture, CaptureImplicit, "using the default stream");
    task.after.push_back(other.last);
  }
  stream.last = std::make_shared<Task>(std::move(task));
}

void synchronizeEvent(Event *event) {
  require(event, InvalidHandle);
  if (const std::shared_ptr<Capture> capture = event->capture.lock())
    invalidate(*capture, CapturedEvent, "waiting for a captured event");
  ++hostCounts().synchronizations;
  finish(event->task);
}

} // namespace

void enqueue(Stream *stream, Work work) { append(resolve(stream), std::move(work)); }

bool isCapturing(Stream *stream) { return resolve(stream).capture != nullptr; }

void forbidDuringCapture(const char *caller) {
  for (Stream &stream : streams())
    if (Capture *capture = stream.capture.get())
      if (capture->mode == GlobalCapture ||
          (capture->mode == ThreadLocalCapture && capture->thread == std::this_thread::get_id()))
        invalidate(*capture, CaptureUnsupported, caller);
}

void synchronize(Stream *handle, const char *caller) {
  Stream &stream = resolve(handle);
  if (stream.capture)
    invalidate(*stream.capture, CaptureUnsupported, caller);
  forbidDuringCapture(caller);
  ++hostCounts().synchronizations;
  append(stream, nullptr);
  finish(stream.last);
}

void synchronizeAll(const char *caller) {
  for (Stream &stream : streams())
    if (stream.capture)
      invalidate(*stream.capture, CaptureUnsupported, caller);
  ++hostCounts().synchronizations;
  finishAllWork();
}

void finishAllWork() {
  for (Stream &stream : streams())
    finish(stream.last);
  streams().remove_if([](const Stream &stream) { return stream.destroyed; });
}

FLASH_SIM_API cuStreamCreate(Stream **stream, unsigned nonBlocking) {
  return enter([&] {
    require(stream && nonBlocking <= 1);
    *stream = &streams().emplace_back(Stream{currentContext(), !nonBlocking});
  });
}

FLASH_SIM_API cuStreamCreateWithPriority(Stream **stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}

FLASH_SIM_API cuStreamDestroy_v2(Stream *handle) {
  return enter<Needs::Initialization>([&] {
    Stream &stream = resolve(handle);
    require(stream.context, InvalidHandle);
    stream.destroyed = true;
    stream.capture = nullptr;
  });
}

FLASH_SIM_API cuStreamGetCtx(Stream *handle, Context **context) {
  return enter<Needs::Initialization>([&] {
    Context *owner = resolve(handle).context;
    require(owner || currentContext(), InvalidContext);
    give(context, owner ? owner : currentContext());
  });
}

FLASH_SIM_API cuStreamSynchronize(Stream *stream) {
  return enter<Needs::Initialization>([&] {
    require(resolve(stream).context || currentContext(), InvalidContext);
    synchronize(stream, "cuStreamSynchronize");
  });
}

/// Work never finishes by itself here, so a query finishes it.
FLASH_SIM_API cuStreamQuery(Stream *stream) { return cuStreamSynchronize(stream); }

FLASH_SIM_API cuStreamWaitEvent(Stream *handle, Event *event, unsigned) {
  return enter([&] {
    require(event, InvalidHandle);
    Stream &stream = resolve(handle);
    const std::shared_ptr<Capture> capture = event->capture.lock();
    if (stream.capture && stream.capture != capture && (capture || event->task))
      invalidate(*stream.capture, CaptureIsolation, "waiting for an event outside the capture");
    if (capture && &stream == &defaultStream())
      invalidate(*capture, CaptureImplicit, "using the default stream");
    if (capture)
      stream.capture = capture;
    append(stream, nullptr, event->task);
  });
}

FLASH_SIM_API cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *data) {
  return enter([&] {
    require(function);
    enqueue(stream, [=] { function(data); });
  });
}

FLASH_SIM_API cuEventCreate(Event **event, unsigned) {
  return enter([&] {
    require(event);
    *event = new Event;
  });
}

FLASH_SIM_API cuEventDestroy_v2(Event *event) {
  return enter<Needs::Initialization>([&] { delete event; });
}

FLASH_SIM_API cuEventRecord(Event *event, Stream *handle) {
  return enter([&] {
    require(event, InvalidHandle);
    Stream &stream = resolve(handle);
    const auto time = std::make_shared<std::chrono::steady_clock::time_point>();
    append(stream, [time] { *time = std::chrono::steady_clock::now(); });
    *event = {stream.capture ? nullptr : stream.last, stream.capture, time};
  });
}

FLASH_SIM_API cuEventSynchronize(Event *event) {
  return enter([&] { synchronizeEvent(event); });
}

FLASH_SIM_API cuEventQuery(Event *event) { return cuEventSynchronize(event); }

/// The time that simulating took, which says nothing of a card's.
FLASH_SIM_API cuEventElapsedTime_v2(float *milliseconds, Event *start, Event *end) {
  return enter([&] {
    require(start && end && start->task && end->task, InvalidHandle);
    finish(start->task);
    finish(end->task);
    give(milliseconds, std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
  });
}

FLASH_SIM_API cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

FLASH_SIM_API cuStreamBeginCapture_v2(Stream *handle, int mode) {
  return enter([&] {
    Stream &stream = resolve(handle);
    require(mode >= GlobalCapture && mode <= RelaxedCapture);
    require(&stream != &defaultStream(), CaptureUnsupported);
    require(!stream.capture, IllegalState);
    stream.capture = std::make_shared<Capture>(Capture{&stream, mode});
  });
}

FLASH_SIM_API cuStreamIsCapturing(Stream *handle, int *status) {
  return enter([&] {
    const Capture *capture = resolve(handle).capture.get();
    give(status, !capture ? 0 : capture->invalidated ? 2 : 1); // CUstreamCaptureStatus
  });
}

FLASH_SIM_API cuStreamEndCapture(Stream *handle, Graph **graph) {
  return enter([&] {
    Stream &origin = resolve(handle);
    const std::shared_ptr<Capture> capture = origin.capture;
    require(capture != nullptr, IllegalState);
    require(capture->origin == &origin, CaptureUnmatched);
    for (Stream &stream : streams())
      if (stream.capture == capture)
        stream.capture = nullptr;
    give(graph, nullptr);
    require(!capture->invalidated, CaptureInvalidated);
    *graph = new Graph(std::move(capture->graph));
  });
}

FLASH_SIM_API cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, uint64_t) {
  return enter([&] {
    require(executable && graph);
    *executable = new Graph(*graph);
  });
}

FLASH_SIM_API cuGraphLaunch(Graph *executable, Stream *stream) {
  return enter([&] {
    require(executable);
    ++hostCounts().graphLaunches;
    for (const Work &work : *executable)
      enqueue(stream, work);
  });
}

FLASH_SIM_API cuGraphDestroy(Graph *graph) {
  return enter<Needs::Initialization>([&] { delete graph; });
}

FLASH_SIM_API cuGraphExecDestroy(Graph *executable) { return cuGraphDestroy(executable); }

} // namespace flashsim
