// What the entry points share. They follow the ABI of the toolkit's cuda.h, without needing it.
#pragma once

#include "Message.h"

#include <functional>
#include <memory>
#include <mutex>

#define FLASH_SIM_API extern "C" [[gnu::visibility("default")]] flashsim::Result

namespace flashsim {

/// CUresult.
enum Result : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureUnmatched = 903,
  CaptureIsolation = 905,
  CaptureImplicit = 906,
  CapturedEvent = 907,
};

using DevicePointer = uint64_t;
struct Context;
struct Stream;

/// Thrown to end an entry point with an error.
struct Refusal {
  Result result;
};

inline void require(bool condition, Result otherwise = InvalidValue) {
  if (!condition)
    throw Refusal{otherwise};
}

/// Also says why, which a real driver would not.
[[noreturn]] inline void refuse(Result result, Pieces reason) {
  warn(reason);
  throw Refusal{result};
}

enum class Needs { Nothing, Initialization, Context };

std::recursive_mutex &driverMutex();
void requireState(Needs needs);
Context *currentContext();

/// Runs the body of an entry point. One runs at a time.
template <Needs State = Needs::Context, class Body>
Result enter(Body body) {
  try {
    const std::lock_guard lock(driverMutex());
    requireState(State);
    body();
    return Success;
  } catch (const Refusal &refusal) {
    return refusal.result;
  }
}

/// Stores a result through a pointer that the program gave.
template <class T>
void give(T *out, std::type_identity_t<T> value) {
  require(out);
  *out = value;
}

// Work waits in its stream until something synchronises with it, so that a program which forgets
// to sees stale data, as it could on a card.

using Work = std::function<void()>;

void enqueue(Stream *stream, Work work);
bool isCapturing(Stream *stream);
void synchronize(Stream *stream, const char *caller);
void synchronizeAll(const char *caller);
/// As synchronizeAll, for the driver's own use: it is not counted, and ignores captures.
void finishAllWork();
/// Fails, and invalidates the captures, if the calling thread may not call `caller` during one.
void forbidDuringCapture(const char *caller);

} // namespace flashsim
