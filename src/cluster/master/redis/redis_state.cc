#include "cluster/master/redis/redis_state.h"

#include "base/error.h"

namespace kvtier::cluster {

Result<std::unique_ptr<State>> OpenRedisState(const RedisOptions&, bool) {
  return Fail(ErrorCode::kConfig, "a state in Redis is not supported yet");
}

}  // namespace kvtier::cluster
