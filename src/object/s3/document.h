#pragma once

#include <pugixml.hpp>

#include "object/s3/client.h"

namespace kvtier::s3 {

/// The XML of an answer.
class Document {
 public:
  /// Makes `request` take only a whole document with this root.
  void Expect(Request& request, const char* root) {
    request.check = [this, root](const HttpResponse& response) {
      const bool whole = document_.load_buffer(response.text.data(), response.text.size());
      return whole && document_.child(root) ? nullptr : "the answer is not what S3 would send";
    };
  }

  [[nodiscard]] pugi::xml_node root() const { return document_.document_element(); }

 private:
  pugi::xml_document document_;
};

}  // namespace kvtier::s3
