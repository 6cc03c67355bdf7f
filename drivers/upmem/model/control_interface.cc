// The classes of word, and the results that they leave.
#include "drivers/upmem/model/control_interface.h"

#include "drivers/upmem/model/tuning.h"
#include "drivers/upmem/model/word.h"

namespace devgate::drivers::upmem::model {
namespace {

constexpr uint8_t kConfiguration = 0x01;
constexpr uint8_t kStructure = 0x11;
constexpr uint8_t kFrame = 0x33;
constexpr uint8_t kNoOperation = 0xFF;

constexpr uint64_t kForMicrocontroller = uint64_t{1} << 55;
constexpr uint64_t kByteOrderProbe = 0x7777'7777'7777'7777;
constexpr uint64_t kBitOrderProbe = 0x0100'0000'0000'0000;
constexpr uint64_t kIdentity = 0x01FF'0000'0000'0000;

constexpr uint64_t kReady = 0xFF'0000'0000;
constexpr uint8_t kDecodeFault = 0x01;  // one wrong bit in the colour

}  // namespace

void ControlInterface::send(uint64_t word) {
  if (word == 0) return;
  if (words_to_ignore_ > 0) {
    --words_to_ignore_;
  } else if (byte_of(word, 7) == kNoOperation) {
    journal_.record_unless((word & kForMicrocontroller) == 0, Harm::kMicrocontrollerWord);
    result_ = word;
  } else if (is_soft_reset(word)) {
    soft_reset(byte_of(word, 0));
  } else {
    const Answer answer = execute(word);
    const uint64_t colour = answer ? next_colour_ : next_colour_ ^ kDecodeFault;
    result_ = word == kByteOrderProbe ? kByteOrder : colour << 48 | kReady | answer.value_or(0);
    next_colour_ ^= 0xFF;
  }
}

// It is unknown whether a real soft reset also stops threads, clears faults or switches a mux.
void ControlInterface::soft_reset(uint8_t clock) {
  journal_.record_unless(clock == kClockOverEight || clock == kClockOverTwo, Harm::kClock);
  result_ = 0;
  next_colour_ = 0;
  selected_ = 0;
  for (Dpu& each : dpus_) each.group = 0;
}

ControlInterface::Answer ControlInterface::execute(uint64_t word) {
  Answer answer;
  switch (byte_of(word, 7)) {
    case kStructure:
      structure_ = word;
      return selected_;
    case kFrame:
      if (!journal_.record_unless(structure_ != 0, Harm::kFrameWithoutStructure)) return {};
      answer = run_frame(word);
      break;
    case kConfiguration:
      answer = configure(word);
      break;
    default:
      if (word == kByteOrderProbe) answer = 0;
  }
  journal_.record_unless(answer.has_value(), Harm::kUnknownCommand);
  return answer;
}

ControlInterface::Answer ControlInterface::configure(uint64_t word) {
  if (word == kIdentity) return spec_.chip_id;
  if (byte_of(word, 6) == 0) {
    journal_.record_unless(word == kBitOrderProbe || word == kStraightBitOrder, Harm::kBitOrder);
    return kStraightWiring;
  }
  const uint8_t value = byte_of(word, 0);
  switch (word - value) {
    case 0x01FF'0000'00FF'0000:
      return acknowledge(value == kThermalThreshold, Harm::kThermal);
    case 0x01FF'0000'00FF'FF00:  // of commands
    case 0x01FF'0000'FF00'0000:  // of results
      return acknowledge(value == kCarouselDuration, Harm::kCarousel);
    case 0x01FF'0000'FF00'FF00:
      return acknowledge(value == kCarouselSampling, Harm::kCarousel);
    default:
      return {};
  }
}

}  // namespace devgate::drivers::upmem::model
