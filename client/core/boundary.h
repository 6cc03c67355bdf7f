// What every function of the C interface does before and after its work.
#pragma once

#include "client/core/connection.h"

namespace devgate::library {

// Converts the current exception to a failure. It works even when memory has run out.
Status current_exception_status() noexcept;

template <class Work>
Status catch_exceptions(const Work& work) {
  try {
    return work();
  } catch (const std::exception&) {
    return current_exception_status();
  }
}

// Runs `work`, unless an object is null or belongs to the parent process.
template <class Work, class... Objects>
devgate_status* enter(const Work& work, const Objects*... objects) {
  return catch_exceptions([&]() -> Status {
           if ((!objects || ...)) return bad_argument("An object is null.");
           if ((objects->connection->inherited() || ...)) {
             return failure(EOWNERDEAD, "client.forked",
                            "The object belongs to the parent process. Make a new one after fork.");
           }
           return work();
         })
      .release();
}

// Creates an object on the connection of `parent`, and stores it in `out` if `fill` succeeds.
template <class Made, class Parent, class Fill>
devgate_status* create(const Parent* parent, Made** out, const Fill& fill) {
  if (out) *out = nullptr;
  return enter(
      [&]() -> Status {
        if (!out) return bad_argument("The output pointer is null.");
        auto made = std::make_unique<Made>();
        made->connection = parent->connection;
        RETURN_IF_FAILED(fill(*made));
        *out = made.release();
        return nullptr;
      },
      parent);
}

// A forked child must not destroy its parent's objects: the destructors would lock, join and close.
template <class T>
void destroy(T* object) {
  if (object && !object->connection->inherited()) delete object;
}

}  // namespace devgate::library
