"""A real S3 server on loopback, and the fixtures `bucket` and `proxy`, which conftest.py offers.

def test_something(bucket, proxy):
    with kvtier.open(config(bucket.tier(proxy))) as store:
        proxy.fail("503")
"""

import contextlib
import os
import secrets
import socket
import subprocess
import time
from pathlib import Path

import pytest
from s3_proxy import PATIENCE_S, Proxy

MINIO = Path(__file__).parents[2] / "build/minio/bin/minio"
KEY_ID = "kvtier-test-key"
KMS_KEY = "kvtier-test-kms"
ROOT = "kvtier-objects-1/"


class Server:
    def __init__(self, folder):
        import botocore.session  # Most runs of the other tests are spared its cost.

        assert MINIO.exists(), "the tests of S3 need a server: run `make build/minio`"
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.secret = secrets.token_hex(20)
        settings = {
            "HOME": str(folder),
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{'A' * 43}=",
            "MINIO_SITE_REGION": "us-east-1",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [MINIO, "server", "--quiet", "--address", self.address, folder / "data"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command],
                env=settings,
                stdout=log,
                stderr=log,
            )
        self.session = botocore.session.Session()
        self.session.set_credentials(KEY_ID, self.secret)
        self.client = self.connect("s3")
        deadline = time.monotonic() + PATIENCE_S
        while True:
            with contextlib.suppress(Exception):
                self.client.list_buckets()
                return
            assert self.process.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def connect(self, service, connections=10):
        from botocore.config import Config

        options = Config(proxies={}, retries={"max_attempts": 0}, max_pool_connections=connections)
        return self.session.create_client(
            service, "us-east-1", endpoint_url=self.url, config=options
        )

    def environment(self, folder):
        """The AWS variables under which a tier gets in, and reads none of the user's files."""
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_CONFIG_FILE": str(folder / "aws-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws-credentials"),
            "BOTO_CONFIG": str(folder / "aws-none"),
            "no_proxy": "*",
        }

    def sign(self, method, target, headers):
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        class Signer(SigV4Auth):
            def _normalize_url_path(self, path):
                return path

        stale = ("authorization", "x-amz-date", "x-amz-security-token")
        kept = {name: value for name, value in headers.items() if name not in stale}
        request = AWSRequest(method, f"http://{headers['host']}{target}", kept)
        Signer(self.session.get_credentials(), "s3", "us-east-1").add_auth(request)
        return dict(request.headers)

    def close(self):
        self.process.kill()
        self.process.wait()


class Bucket:
    def __init__(self, server):
        self.server, self.client = server, server.client
        self.name = f"test-{secrets.token_hex(6)}"
        self.client.create_bucket(Bucket=self.name)

    def tier(self, through=None, **settings):
        """A tier in this bucket, reached directly or through a proxy."""
        place = {"bucket": self.name, "endpoint_url": (through or self.server).url}
        return {"name": "s3", "type": "s3", "enabled": True, **place, **settings}

    def objects(self, prefix=""):
        """Their sizes, by key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return {each["Key"]: each["Size"] for page in pages for each in page.get("Contents", [])}

    def blocks(self, prefix=""):
        return self.objects(f"{prefix}{ROOT}blocks/")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with contextlib.closing(Server(tmp_path_factory.mktemp("minio"))) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    """A new bucket, whose keys are in the environment."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    return Bucket(s3_server)


@pytest.fixture
def proxy(s3_server):
    with contextlib.closing(Proxy(s3_server)) as started:
        yield started
