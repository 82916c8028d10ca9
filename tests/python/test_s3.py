"""The S3 tier against a real server, and against the ways in which other servers differ."""

import email.utils
import os
import threading
import time
from contextlib import closing

import pytest
from chains import chain, hits, put
from fleet import on_new_host, tier_of
from processes import descriptors, eventually, in_child
from s3_proxy import Proxy, Response, error
from s3_server import KMS_KEY, ROOT
from support import MIB, MISS, OK, memory_tier, payload, read
from tls import self_signed

from kvtier import Status

LARGE = payload(0, 33 * MIB)  # Five parts.


@pytest.fixture
def join(host, bucket, proxy):
    """Opens the bucket, through the proxy, as one more host."""

    def open_store(*above, **tier):
        return host.open(on_new_host(*above, bucket.tier(proxy) | tier))

    return open_store


def read_range(store, key, offset, size):
    buffer = bytearray(size)
    assert store.get_ranges([key], [buffer], [offset]) == [OK]
    return bytes(buffer)


def is_part(request):
    return "partNumber" in request.query


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.query


def test_any_key_and_any_prefix_reach_another_host(join, bucket, proxy):
    prefix = "a b+c/é&=%2F?#~*<'\""
    keys = [b"\0", b"../../x", b"a/b?c#d%", b"\r\nHost: x", bytes(range(256)) * 4, "ключ"]
    blocks = [payload(index, 1 + 70_000 * index) for index in range(len(keys))]
    writer = join(prefix=prefix)
    assert all(writer.put(keys, blocks))
    assert len(bucket.blocks(prefix + "/")) == len(keys)
    assert all(key.startswith(f"{prefix}/{ROOT}") for key in bucket.objects())

    reader = join(prefix=prefix + "/")
    eventually(lambda: tier_of(reader, "s3")["blocks"] == len(keys))  # It has listed them.
    assert [read(reader, key, len(b)) for key, b in zip(keys, blocks, strict=True)] == blocks
    assert tier_of(reader, "s3")["access"] == "http"
    assert {r.headers["x-amz-content-sha256"] for r in proxy.requests} == {"UNSIGNED-PAYLOAD"}

    assert reader.remove(keys[:1]) == [OK]
    assert writer.get(keys[:1], [bytearray(1)]) == [MISS]


def test_connections_are_kept_replaced_and_not_inherited(join, proxy):
    before = set(descriptors(os.getpid()))
    store = join()
    for key in chain("one-by-one", 20):
        assert all(put(store, [key]))
    assert len({request.connection for request in proxy.block_requests()}) <= 4

    ports = {f"{request.connection:04X}" for request in proxy.requests}
    with open("/proc/net/tcp") as table:  # noqa: PTH123
        ours = {f"socket:[{row[9]}]" for row in map(str.split, table) if row[1][-4:] in ports}
    ours &= set(descriptors(os.getpid())) - before
    assert ours

    def has_none():
        assert not ours & set(descriptors(os.getpid()))

    assert os.waitpid(in_child(has_none), 0)[1] == 0

    proxy.drop_connections()
    assert all(put(store, chain("after")))
    proxy.drop_connections()
    assert hits(store, chain("after")) == 8
    assert tier_of(store, "s3")["io_errors"] == 0


def test_a_long_lookup_takes_few_round_trips(join, proxy):
    reader, keys = join(), chain("long", 256)
    assert all(put(join(), keys[:200]))
    proxy.latency_s = 0.1
    start = time.monotonic()
    assert reader.lookup(keys) == 200
    assert time.monotonic() - start < 200 * proxy.latency_s / 4


def test_a_large_block_goes_in_parts_and_comes_back_in_ranges(join, proxy):
    store = join(multipart_parallelism=2)
    lock, flying, most = threading.Lock(), set(), []

    def count(exchange):
        with lock:
            flying.add(exchange)
            most.append(len(flying))
        eventually(lambda: max(most) > 1)
        response = exchange.forward()
        flying.remove(exchange)
        return response

    proxy.fail(count, when=is_part)
    assert store.put(["large"], [LARGE]) == [OK]
    assert (len(most), max(most)) == (5, 2)

    proxy.requests.clear()
    assert read(store, "large", len(LARGE)) == LARGE
    assert len(proxy.block_requests("GET")) >= 5

    proxy.requests.clear()
    assert read_range(store, "large", 20 * MIB + 5, 100) == LARGE[20 * MIB + 5 :][:100]
    ranges = [r.headers["range"].removeprefix("bytes=").split("-") for r in proxy.block_requests()]
    assert sum(int(last) - int(first) for first, last in ranges) < MIB // 4


def test_an_upload_tries_a_part_again_and_is_aborted_if_it_fails(join, bucket, proxy):
    store = join()
    proxy.fail("503", when=lambda request: request.query.get("partNumber") == "2", times=2)
    assert store.put(["retried"], [LARGE[: 17 * MIB]]) == [OK]
    assert len(list(filter(is_part, proxy.requests))) == 3 + 2

    # S3 sends the status of a completion before it knows the outcome.
    proxy.fail(lambda _: error(200, "InternalError"), when=is_completion, times=1)
    assert store.put(["completed"], [LARGE[: 17 * MIB]]) == [OK]
    assert len(bucket.blocks()) == 2

    for fault, when in [("403", is_part), (lambda _: error(200, "InternalError"), is_completion)]:
        proxy.fail(fault, when=when)
        proxy.requests.clear()
        assert not store.put(["failed"], [LARGE[: 17 * MIB]])[0]
        assert len(bucket.blocks()) == 2
        (abort,) = proxy.block_requests("DELETE")
        assert "Uploads" not in bucket.client.list_multipart_uploads(
            Bucket=bucket.name, Prefix=abort.key
        )


def ignore_range(exchange):
    return exchange.forward(without=["range"])


def ignore_range_and_give_no_length(exchange):
    response = ignore_range(exchange)
    response.headers["connection"] = "close"
    return response


def test_ranges_are_right_whatever_the_server_makes_of_them(join, proxy):
    data = LARGE[:MIB]
    store = join()
    assert store.put(["key"], [data]) == [OK]
    for server in (ignore_range, ignore_range_and_give_no_length):
        proxy.fail(server, when=lambda request: request.method == "GET")
        assert read(store, "key", MIB) == data
        assert read_range(store, "key", 700_000, 99) == data[700_000:][:99]

    def shift_range(exchange):
        exchange.asked.headers["range"] = "bytes=1-9"
        return exchange.forward(target=exchange.asked.target)

    proxy.fail(shift_range, when=lambda request: request.is_for_block)
    assert store.get(["key"], [bytearray(MIB)]) == [Status.IO_ERROR]
    assert store.stats()["corrupt"] == 0


def test_without_byte_range_reads_no_range_is_asked_for(join, proxy):
    data = LARGE[: 9 * MIB]
    store = join(byte_range_reads=False)
    assert join(byte_range_reads=False).put(["key"], [data]) == [OK]
    assert store.contains(["key", "absent"]) == [True, False]
    assert read(store, "key", len(data)) == data
    assert read_range(store, "key", 8 * MIB, 99) == data[8 * MIB :][:99]
    assert not any("range" in request.headers for request in proxy.requests)


@pytest.mark.parametrize("server", ["honours", "ignores", "rejects"])
def test_the_first_write_wins_whatever_the_server_makes_of_conditions(join, proxy, server):
    faults = {
        "honours": lambda exchange: exchange.forward(),
        "ignores": lambda exchange: exchange.forward(without=["if-none-match"]),
        "rejects": lambda _: error(501, "NotImplemented"),
    }
    proxy.fail(faults[server], when=lambda request: "if-none-match" in request.headers)
    first, second = join(), join()
    eventually(lambda: tier_of(second, "s3")["state"] == "ready")
    assert first.put(["key"], [b"first"]) == second.put(["key"], [b"later"]) == [OK]
    assert bool(proxy.block_requests("GET")) == (server != "honours")
    assert read(second, "key", 5) == b"first"


def test_listings_are_paged_and_eviction_spares_others_objects(join, bucket, proxy):
    foreign = ["other", f"{ROOT}blocks/00/README", f"{ROOT[:-1]}0/blocks/00/0"]
    for key in foreign:
        bucket.client.put_object(Bucket=bucket.name, Key=key, Body=b"theirs")
    assert all(join().put(chain("many", 20), [LARGE[: MIB // 4]] * 20))
    proxy.fail(
        lambda exchange: exchange.forward(target=exchange.asked.target + "&max-keys=3"),
        when=lambda request: "list-type" in request.query,
    )
    store = join(capacity_gb=1.1 / 1024)
    eventually(lambda: len(bucket.blocks()) == 4 + 1)
    assert tier_of(store, "s3")["blocks"] == 4
    assert set(foreign) <= set(bucket.objects())


def test_only_old_uploads_under_the_root_are_aborted(join, bucket, proxy):
    # MinIO lists uploads only by their whole key, so the listing here is the proxy's.
    ages = {f"{ROOT}blocks/00/young": 60, "other": 9000, f"{ROOT}blocks/00/old": 9000}
    ids = {
        key: bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key)["UploadId"]
        for key in ages
    }
    now = time.time() - 86400  # The server's clock is not this host's.

    def one_a_page(exchange):
        keys = list(ages)
        marker = exchange.asked.query.get("key-marker")
        key = keys[keys.index(marker) + 1 if marker else 0]
        begun = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(now - ages[key]))
        body = f"""<ListMultipartUploadsResult><IsTruncated>{key != keys[-1]}</IsTruncated>
            <NextKeyMarker>{key}</NextKeyMarker><NextUploadIdMarker>{ids[key]}</NextUploadIdMarker>
            <Upload><Key>{key}</Key><UploadId>{ids[key]}</UploadId><Initiated>{begun}</Initiated>
            </Upload></ListMultipartUploadsResult>"""
        return Response(200, {"date": email.utils.formatdate(now, usegmt=True)}, body.encode())

    def is_open(key):
        return "Uploads" in bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix=key)

    proxy.fail(one_a_page, when=lambda request: "uploads" in request.query)
    join()
    eventually(lambda: not is_open(f"{ROOT}blocks/00/old"))
    assert list(map(is_open, ages)) == [True, True, False]


@pytest.mark.parametrize("kind", ["AES256", "aws:kms"])
def test_the_server_encrypts_every_object(join, bucket, kind):
    key_id = {"sse_kms_key_id": KMS_KEY} if kind == "aws:kms" else {}
    store = join(server_side_encryption=kind, **key_id)
    assert all(store.put(["small", "large"], [b"small", LARGE[: 17 * MIB]]))
    assert read(store, "large", 17 * MIB) == LARGE[: 17 * MIB]
    for key in bucket.objects():
        head = bucket.client.head_object(Bucket=bucket.name, Key=key)
        assert head["ServerSideEncryption"] == kind
        assert head.get("SSEKMSKeyId", "").endswith(KMS_KEY) == bool(key_id)


def test_a_missing_bucket_is_an_error_and_not_a_miss(join, bucket, proxy):
    assert "NoSuchBucket" in tier_of(join(memory_tier(), bucket="absent"), "s3")["reason"]

    store = join()
    proxy.fail(
        lambda exchange: exchange.forward(
            target=exchange.asked.target.replace(bucket.name, "gone")
        ),
        when=lambda request: request.is_for_block,
    )
    assert store.get(["key"], [bytearray(1)]) == [Status.IO_ERROR]


def test_a_wrong_region_is_told_the_right_one(join, bucket, proxy):
    reason = tier_of(join(memory_tier(), region="eu-west-1"), "s3")["reason"]
    assert "not eu-west-1; set the tier's region to us-east-1" in reason

    # This is how AWS says it. The redirect would take the credentials along.
    with closing(Proxy(bucket.server)) as elsewhere:
        headers = {"x_amz_bucket_region": "ap-south-1", "location": elsewhere.url}
        proxy.fail(lambda _: error(301, "PermanentRedirect", **headers))
        assert "region to ap-south-1" in tier_of(join(memory_tier()), "s3")["reason"]
        assert not elsewhere.requests


def test_tls_is_verified_against_the_ca_bundle(join, bucket, tmp_path, monkeypatch):
    tls, certificate = self_signed(tmp_path)
    with closing(Proxy(bucket.server, tls)) as secure:
        refused = join(memory_tier(), endpoint_url=secure.url)
        assert "certificate" in tier_of(refused, "s3")["reason"]
        assert not secure.requests
        refused.close()

        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        store = join(endpoint_url=secure.url)
        assert all(put(store, chain("secure")))
        assert hits(store, chain("secure")) == 8
        assert tier_of(store, "s3")["access"] == "https"
