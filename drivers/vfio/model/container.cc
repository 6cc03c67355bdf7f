#include "drivers/vfio/model/container.h"

#include <linux/vfio.h>

#include <cerrno>
#include <mutex>

namespace devgate::drivers::vfio {

SysResult<int64_t> Container::ioctl(Recorder& opener, uint32_t request, uint64_t argument) {
  const std::scoped_lock lock(mutex_);
  const auto result = dispatch(request, argument);
  if (groups_.empty()) opener.record_ioctl(request);
  for (Recorder* group : groups_) {
    group->record_ioctl(request);
    group->record_mapped_pages(mapped_pages());
  }
  return result;
}

SysResult<> Container::attach(Recorder& group) {
  const std::scoped_lock lock(mutex_);
  if (iommu_ && iommu_->awaits_vaddr()) return fail(EBUSY);
  groups_.push_back(&group);
  group.record_mapped_pages(mapped_pages());
  return {};
}

void Container::detach(Recorder& group) {
  const std::scoped_lock lock(mutex_);
  std::erase(groups_, &group);
  group.record_mapped_pages(0);
  if (groups_.empty()) iommu_.reset();
}

bool Container::has_iommu() const {
  const std::shared_lock lock(mutex_);
  return iommu_.has_value();
}

SysResult<> Container::dma(Extent iovas, Access access, const CopyPiece& copy) const {
  const std::shared_lock lock(mutex_);
  if (!iommu_) return fail(EFAULT);
  for (const Extent host : TRY(iommu_->translate(iovas, access))) TRY(copy(host));
  return {};
}

SysResult<int64_t> Container::dispatch(uint32_t request, uint64_t argument) {
  if (request == VFIO_GET_API_VERSION) return VFIO_API_VERSION;
  if (request == VFIO_SET_IOMMU) {
    TRY(set_iommu(argument));
    return 0;
  }
  if (iommu_) return iommu_->ioctl(request, argument);
  if (request == VFIO_CHECK_EXTENSION) return IommuType1::offers(argument) ? 1 : 0;
  return fail(EINVAL);
}

SysResult<> Container::set_iommu(uint64_t type) {
  if (groups_.empty() || iommu_) return fail(EINVAL);
  if (!IommuType1::offers(type)) return fail(ENODEV);
  // Of the other extensions, one is no type of IOMMU and one needs an Arm SMMU.
  if (type != VFIO_TYPE1_IOMMU && type != VFIO_TYPE1v2_IOMMU) return fail(EINVAL);
  iommu_.emplace(host_, type == VFIO_TYPE1v2_IOMMU);
  return {};
}

}  // namespace devgate::drivers::vfio
