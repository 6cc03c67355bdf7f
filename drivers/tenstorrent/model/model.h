// A software stand-in for tt-kmd and one card. It is not hardware: see README.md.
#pragma once

#include <cstdint>
#include <memory>

#include "drivers/api/backend.h"
#include "drivers/api/model_host.h"
#include "drivers/api/model_settings.h"
#include "drivers/api/model_sysfs.h"
#include "drivers/tenstorrent/model/journal.h"

namespace devgate::drivers::tenstorrent {

enum class Chip : uint8_t { kWormhole, kBlackhole };

// `host` must outlive the model, and the model its files and mappings.
std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelSettings& settings);

namespace model {

// `backend` must come from make_model.
Journal journal_of(Backend& backend);

ModelSysfs sysfs_of(Chip chip);

}  // namespace model
}  // namespace devgate::drivers::tenstorrent
