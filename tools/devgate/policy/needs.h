// Collects what the allowed requests have needed of a policy, and narrows the policy to that.
#pragma once

#include <map>
#include <set>

#include "policy/review/attempt.h"
#include "policy/review/draft.h"

namespace devgate::cli {

class Needs {
 public:
  // `policy` is that of one profile, and must outlive this object.
  explicit Needs(const policy::Policy& policy) : policy_(&policy) {}

  void add(const review::Attempt& attempt);
  // A program may probe, and depend on the errno that it gets.
  void add_refused(const review::Attempt& attempt, int error);
  // Adds the narrowing to the draft with which the policy was compiled.
  void narrow(review::Draft& draft) const;

 private:
  struct WindowUse {
    std::vector<Extent> offsets;  // the driver's
    size_t tidy_size = 0;
    bool is_written = false;
    bool is_all = false;
    std::optional<Extent> mapped;  // a part that a mapping needs, if it is never touched
  };

  void add_part(const policy::Window& part, const review::Attempt& attempt);
  void narrow_ioctls(review::Draft& draft) const;
  void keep_errors(review::Draft& draft) const;
  void narrow_tables(review::Draft& draft) const;
  void narrow_window(std::string_view id, const WindowUse& use, review::Draft& draft) const;

  const policy::Policy* policy_;
  std::set<size_t> ioctls_;
  std::map<size_t, int> errors_;  // by ioctl
  std::map<std::string_view, std::set<policy::Tuple>>
      rows_;                                       // by rule; never more than its table has
  std::map<std::string_view, WindowUse> windows_;  // by rule
};

}  // namespace devgate::cli
