#include "kvtier/holds.h"

#include "pool/hold.h"

namespace kvtier {

View::View() = default;
View::View(View&&) noexcept = default;
View& View::operator=(View&&) noexcept = default;
View::~View() = default;

std::span<const std::byte> View::bytes() const {
  return hold_ ? hold_->bytes() : std::span<std::byte>();
}

bool View::zero_copy() const { return hold_ && hold_->zero_copy(); }

Reservation::Reservation() = default;
Reservation::Reservation(Reservation&&) noexcept = default;
Reservation& Reservation::operator=(Reservation&&) noexcept = default;
Reservation::~Reservation() = default;

std::span<std::byte> Reservation::bytes() const {
  return hold_ ? hold_->bytes() : std::span<std::byte>();
}

bool Reservation::zero_copy() const { return hold_ && hold_->zero_copy(); }

}  // namespace kvtier
