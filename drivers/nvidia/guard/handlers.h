// Handlers for the requests that need more than a check of their handles and ids.
#pragma once

#include "drivers/nvidia/guard/call.h"

namespace devgate::nvidia::guard {

// objects.cc
Checked<Ruling> allocate(Call& call);
Checked<Ruling> allocate_from_heap(Call& call);
Checked<Ruling> pin(Call& call);
Checked<Ruling> free_object(Call& call);
Checked<Ruling> map_memory(Call& call);
Checked<Ruling> register_file(Call& call);
void free_clients(Sandbox& sandbox, DriverFile& file);

// sharing.cc
Checked<Ruling> duplicate(Call& call);
Checked<Ruling> share(Call& call);
Checked<Ruling> export_object(Call& call);
Checked<Ruling> export_objects(Call& call);
Checked<Ruling> import_object(Call& call);
Checked<Ruling> import_objects(Call& call);

// lists.cc
Checked<Ruling> list_cards(Call& call);
Checked<Ruling> list_gpu_ids(Call& call);
Checked<Ruling> list_active_devices(Call& call);
Checked<Ruling> list_device_instances(Call& call);
Checked<Ruling> list_boost_groups(Call& call);
Checked<Ruling> describe_gpu(Call& call);
Checked<Ruling> list_processes(Call& call);
Checked<Ruling> describe_processes(Call& call);

// uvm.cc
Checked<Ruling> initialize_uvm(Call& call);
Checked<Ruling> create_range(Call& call);
Checked<Ruling> map_in_range(Call& call);
Checked<Ruling> free_range(Call& call);
void free_pinned_ranges(Sandbox& sandbox, DriverFile& file, const FileState& state);

}  // namespace devgate::nvidia::guard
