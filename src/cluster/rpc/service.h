#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <string>

#include "cluster/master/master.h"

namespace kvtier::cluster::rpc {

using Method = Result<grpc::ByteBuffer> (*)(Master& master, const grpc::ByteBuffer& request);

/// By its full name, such as "/kvtier.cluster.v1.Master/Join". Null if there is none.
Method FindMethod(const std::string& name);

}  // namespace kvtier::cluster::rpc
