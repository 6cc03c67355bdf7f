// Handlers for the requests that need more than a check of their handles and ids.
#pragma once

#include "drivers/nvidia/guard/call.h"

namespace devgate::drivers::nvidia::guard {

// objects.cc
Checked<Disposition> allocate(Call& call);
Checked<Disposition> allocate_from_heap(Call& call);
Checked<Disposition> pin(Call& call);
Checked<Disposition> free_object(Call& call);
Checked<Disposition> map_memory(Call& call);
Checked<Disposition> register_file(Call& call);
void free_clients(Sandbox& sandbox, DriverFile& file);

// sharing.cc
Checked<Disposition> duplicate(Call& call);
Checked<Disposition> share(Call& call);
Checked<Disposition> export_object(Call& call);
Checked<Disposition> export_objects(Call& call);
Checked<Disposition> import_object(Call& call);
Checked<Disposition> import_objects(Call& call);

// lists.cc
Checked<Disposition> list_cards(Call& call);
Checked<Disposition> list_gpu_ids(Call& call);
Checked<Disposition> list_active_devices(Call& call);
Checked<Disposition> list_device_instances(Call& call);
Checked<Disposition> list_boost_groups(Call& call);
Checked<Disposition> describe_gpu(Call& call);
Checked<Disposition> list_processes(Call& call);
Checked<Disposition> describe_processes(Call& call);

// uvm.cc
Checked<Disposition> initialize_uvm(Call& call);
Checked<Disposition> create_range(Call& call);
Checked<Disposition> map_in_range(Call& call);
Checked<Disposition> free_range(Call& call);
void free_pinned_ranges(Sandbox& sandbox, DriverFile& file, const FileState& state);

}  // namespace devgate::drivers::nvidia::guard
