#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace kvtier::net {
namespace {

/// Of ciphertext, each way. It is many records, so that they share a system call.
constexpr size_t kCipherBufferBytes = 256 * kKiB;

template <auto kFree>
struct FreedBy {
  void operator()(auto* object) const { kFree(object); }
};
using Bio = std::unique_ptr<BIO, FreedBy<BIO_free>>;
using Certificate = std::unique_ptr<X509, FreedBy<X509_free>>;

/// Empties the thread's queue of errors, which the host program may read too.
std::string TakeTlsError() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "the session ended";
}

Bio BioOf(const std::string& pem) {
  return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

std::vector<Certificate> CertificatesIn(const std::string& pem) {
  std::vector<Certificate> all;
  const Bio text = BioOf(pem);
  while (X509* next = PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr))
    all.emplace_back(next);
  ERR_clear_error();
  return all;
}

Result<> LoadAuthorities(SSL_CTX* context, const std::string& pem) {
  if (pem.empty()) {
    SSL_CTX_set_default_verify_paths(context);
    return {};
  }
  const std::vector<Certificate> all = CertificatesIn(pem);
  if (all.empty()) return Fail(ErrorCode::kConfig, "tls: ca_file holds no certificate");
  for (const Certificate& each : all)
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each.get());
  return {};
}

Result<> LoadIdentity(SSL_CTX* context, const TlsKeys& keys) {
  const std::vector<Certificate> chain = CertificatesIn(keys.cert);
  if (chain.empty()) return Fail(ErrorCode::kConfig, "tls: cert_file holds no certificate");
  // Without this, OpenSSL asks on the terminal.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const std::unique_ptr<EVP_PKEY, FreedBy<EVP_PKEY_free>> key(
      PEM_read_bio_PrivateKey(BioOf(keys.key).get(), nullptr, no_password, nullptr));
  if (!key) {
    return Fail(ErrorCode::kConfig, "tls: key_file holds no unencrypted private key: {}",
                TakeTlsError());
  }
  if (SSL_CTX_use_cert_and_key(context, chain.front().get(), key.get(), nullptr, 1) != 1) {
    return Fail(ErrorCode::kConfig, "tls: cannot use cert_file with key_file: {}", TakeTlsError());
  }
  for (const Certificate& link : std::span(chain).subspan(1))
    SSL_CTX_add1_chain_cert(context, link.get());
  return {};
}

/// OpenSSL works on a pair of buffers, and never sees the socket: it would raise SIGPIPE.
class TlsStream final : public Stream {
 public:
  TlsStream(SSL_CTX* context, Stream& below) : below_(below), ssl_(SSL_new(context)) {
    BIO* inner = nullptr;
    BIO* outer = nullptr;
    if (!ssl_ || BIO_new_bio_pair(&inner, kCipherBufferBytes, &outer, kCipherBufferBytes) != 1)
      throw std::bad_alloc();
    SSL_set_bio(ssl(), inner, inner);
    wire_.reset(outer);
  }

  [[nodiscard]] SSL* ssl() const { return ssl_.get(); }

  Result<> ShakeHands(Deadline deadline) {
    while (true) {
      ERR_clear_error();
      const int outcome = SSL_do_handshake(ssl());
      const Result<> going = outcome == 1 ? Result<>() : Check(outcome);
      Result<> flushed = Flush(deadline);  // An alert tells the peer why.
      KVTIER_TRY(going);
      if (!flushed || outcome == 1) return flushed;
      KVTIER_TRY(Fill(deadline));
    }
  }

  Result<size_t> Read(Slices into, Deadline deadline) override {
    ERR_clear_error();
    size_t total = 0;
    for (const iovec& slice : into) {
      for (size_t done = 0; done < slice.iov_len;) {
        size_t got = 0;
        const int outcome = SSL_read_ex(ssl(), static_cast<std::byte*>(slice.iov_base) + done,
                                        slice.iov_len - done, &got);
        done += got;
        total += got;
        if (outcome == 1) continue;
        KVTIER_TRY(Check(outcome));
        if (total > 0) return total;
        if (Now() >= deadline) return Fail(ErrorCode::kTimeout, "no answer in time");
        KVTIER_TRY(Fill(deadline));
      }
    }
    return total;
  }

  Result<size_t> Write(Slices from, Deadline deadline) override {
    constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
    KVTIER_TRY(Flush(deadline));
    ERR_clear_error();
    size_t total = 0;
    for (const iovec& slice : from) {
      for (size_t done = 0; done < slice.iov_len;) {
        if (BIO_ctrl_get_write_guarantee(SSL_get_wbio(ssl())) < 2 * kRecordBytes) return total;
        size_t put = 0;
        if (SSL_write_ex(ssl(), static_cast<const std::byte*>(slice.iov_base) + done,
                         std::min(slice.iov_len - done, kRecordBytes), &put) != 1) {
          return Fail(ErrorCode::kIo, "TLS failed: {}", TakeTlsError());
        }
        done += put;
        total += put;
      }
    }
    return total;
  }

  Result<> Flush(Deadline deadline) override {
    while (BIO_ctrl_pending(wire_.get()) > 0) {
      char* data = nullptr;
      const auto size = static_cast<size_t>(BIO_nread0(wire_.get(), &data));
      const Result<size_t> sent = below_.Write(std::array{iovec{data, size}}, deadline);
      KVTIER_TRY(sent);
      BIO_nread(wire_.get(), &data, static_cast<int>(*sent));
    }
    return {};
  }

 private:
  /// Fails unless a call stopped only for want of input.
  [[nodiscard]] Result<> Check(int outcome) const {
    if (SSL_get_error(ssl(), outcome) == SSL_ERROR_WANT_READ) return {};
    const std::string reason = TakeTlsError();
    const auto verdict = SSL_get_verify_result(ssl());
    return Fail(ErrorCode::kIo, "TLS failed: {}",
                verdict == X509_V_OK ? reason : X509_verify_cert_error_string(verdict));
  }

  Result<> Fill(Deadline deadline) {
    char* room = nullptr;
    const int size = BIO_nwrite0(wire_.get(), &room);
    if (size <= 0) return Fail(ErrorCode::kIo, "TLS failed: it takes no more input");
    const Result<size_t> got =
        below_.Read(std::array{iovec{room, static_cast<size_t>(size)}}, deadline);
    KVTIER_TRY(got);
    BIO_nwrite(wire_.get(), &room, static_cast<int>(*got));
    return {};
  }

  Stream& below_;
  std::unique_ptr<SSL, FreedBy<SSL_free>> ssl_;
  Bio wire_;
};

}  // namespace

Result<Tls> Tls::Load(const TlsKeys& keys, End end) {
  const bool serves = end == End::kServer;
  Tls tls;
  tls.end_ = end;
  tls.server_name_ = keys.server_name;
  tls.context_.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = tls.context_.get();
  if (context == nullptr) return Fail(ErrorCode::kConfig, "tls: {}", TakeTlsError());
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  // The fastest first.
  SSL_CTX_set_ciphersuites(
      context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  SSL_CTX_set_num_tickets(context, 0);
  if (serves || keys.mutual) {
    if (keys.cert.empty() || keys.key.empty())
      return Fail(ErrorCode::kConfig, "tls: a node needs a cert_file and a key_file");
    KVTIER_TRY(LoadIdentity(context, keys));
  }
  if (!serves || keys.mutual) {
    KVTIER_TRY(LoadAuthorities(context, keys.ca));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  return tls;
}

Result<std::unique_ptr<Stream>> Tls::Secure(Stream& below, const std::string& host,
                                            SessionBinding& binding, Deadline deadline) const {
  auto stream = std::make_unique<TlsStream>(context_.get(), below);
  SSL* ssl = stream->ssl();
  if (end_ == End::kServer) {
    SSL_set_accept_state(ssl);
  } else {
    SSL_set_connect_state(ssl);
    // It takes a numeric address too.
    if (SSL_set1_host(ssl, (server_name_.empty() ? host : server_name_).c_str()) != 1)
      return Fail(ErrorCode::kIo, "TLS failed: {}", TakeTlsError());
  }
  KVTIER_TRY(stream->ShakeHands(deadline));
  constexpr std::string_view kLabel = "EXPORTER-Channel-Binding";
  if (SSL_export_keying_material(ssl, binding.data(), binding.size(), kLabel.data(), kLabel.size(),
                                 nullptr, 0, 0) != 1) {
    return Fail(ErrorCode::kIo, "TLS failed: {}", TakeTlsError());
  }
  return stream;
}

}  // namespace kvtier::net
