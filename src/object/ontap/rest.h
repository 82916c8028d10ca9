#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "kvtier/config.h"
#include "object/http.h"

namespace kvtier {

struct OntapVolume {
  std::string uuid;
  std::string name;
  std::filesystem::path junction;  ///< Where it is in its storage VM's namespace.
  bool is_svm_root = false;
};

/// The parts of ONTAP's REST API, release 9.6 and later, that the tier uses. Thread-safe. No error
/// holds the credentials.
class OntapRest {
 public:
  explicit OntapRest(OntapRestConfig config) : config_(std::move(config)) {}

  /// The volumes of the storage VM that serves at `address`. Fails unless there is exactly one
  /// such VM, and it is the config's if that names one.
  Result<std::vector<OntapVolume>> VolumesAt(std::string_view address, Deadline deadline);
  /// Empty if it has none.
  Result<std::string> QosPolicyOf(const OntapVolume& volume, Deadline deadline);
  /// Returns once the array's job has ended.
  Result<> SetQosPolicy(const OntapVolume& volume, const std::string& policy, Deadline deadline);
  /// The junctions of the cluster's FlexCache volumes, or of those in the config's storage VM.
  Result<std::vector<std::filesystem::path>> FlexCacheJunctions(Deadline deadline);

  /// Makes calls, those under way and later ones, fail with kClosed.
  void Cancel() { http_.Cancel(); }

 private:
  struct Document;

  Result<Document> Call(const char* method, const std::string& target, Deadline deadline,
                        const std::string& body = {});
  /// The records of every page.
  Result<std::vector<Document>> Collect(std::string target, Deadline deadline);
  [[nodiscard]] bool IsInChosenSvm(const Document& record) const;
  /// The array's words, made fit for a log.
  [[nodiscard]] std::string Quote(std::string text) const;

  const OntapRestConfig config_;
  HttpClient http_;
};

}  // namespace kvtier
