// A software stand-in for UPMEM's driver and one rank. It is not hardware: see README.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "drivers/api/backend.h"
#include "drivers/api/model_host.h"
#include "drivers/api/model_settings.h"
#include "drivers/api/model_sysfs.h"
#include "drivers/upmem/model/journal.h"

namespace devgate::drivers::upmem {

enum class Chip : uint8_t { kV1A, kV1B };

// `host` must outlive the model, and the model its files.
std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelSettings& settings);

namespace model {

// `backend` must come from make_model.
Journal journal_of(Backend& backend);

// Makes one control interface miss its next `count` words, as real ones sometimes do.
void ignore_words(Backend& backend, size_t ci, uint64_t count);

ModelSysfs sysfs_of(Chip chip);

}  // namespace model
}  // namespace devgate::drivers::upmem
