// What every function of the C interface does before and after its work.
#pragma once

#include "client/library/connection.h"

namespace devgate::library {

// The exception being handled, as a failure. It works when memory has run out.
Status current_exception_status() noexcept;

template <class Work>
Status caught(const Work& work) {
  try {
    return work();
  } catch (const std::exception&) {
    return current_exception_status();
  }
}

// Does `work` if all the objects can be used.
template <class Work, class... Objects>
devgate_status* enter(const Work& work, const Objects*... objects) {
  return caught([&]() -> Status {
           if ((!objects || ...)) return bad_argument("An object is null.");
           if ((objects->connection->inherited() || ...)) {
             return failure(EOWNERDEAD, "client.forked",
                            "The object belongs to the parent process. Make a new one after fork.");
           }
           return work();
         })
      .release();
}

// Stores a new object on the connection of `parent`, once `fill` has made its state.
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

// A child leaves its parent's objects alone: destructors would lock, join and close.
template <class T>
void destroy(T* object) {
  if (object && !object->connection->inherited()) delete object;
}

}  // namespace devgate::library
