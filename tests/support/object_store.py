"""An S3 server on the loopback interface, which counts what it sends."""

import collections
import contextlib
import logging
import os
import threading
from unittest import mock

import pytest
import s3fs
from moto.server import create_backend_app
from werkzeug.serving import make_server

NAME = "bucket"


class Bucket:
    url = f"s3://{NAME}"

    def __init__(self):
        self._app = create_backend_app("s3")
        # The bytes and the requests of downloads, by file name.
        self.sent, self.requests = collections.Counter(), collections.Counter()

    def __call__(self, environ, start_response):
        body = b"".join(self._app(environ, start_response))
        if environ["REQUEST_METHOD"] == "GET" and not environ["QUERY_STRING"]:
            name = environ["PATH_INFO"].rpartition("/")[2]
            self.sent[name] += len(body)
            self.requests[name] += 1
        return [body]

    def call(self, method, **arguments):
        """With a client of its own, so that the one under test learns nothing of it."""
        return s3fs.S3FileSystem(anon=False).call_s3(method, Bucket=NAME, **arguments)

    def put(self, key, data):
        self.call("put_object", Key=key, Body=data)

    def upload(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())

    def empty(self):
        for entry in self.call("list_objects_v2").get("Contents", ()):
            self.call("delete_object", Key=entry["Key"])
        s3fs.S3FileSystem().invalidate_cache()
        self.sent.clear()
        self.requests.clear()


@contextlib.contextmanager
def served_bucket():
    """Meanwhile `s3://` leads to it, also in child processes, and to no other server."""
    bucket = Bucket()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    others = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "no_proxy": "127.0.0.1",
    }
    with mock.patch.dict(os.environ, others | settings, clear=True):
        try:
            bucket.call("create_bucket")
            yield bucket
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.shutdown()


@pytest.fixture(scope="module")
def s3_server():
    with served_bucket() as bucket:
        yield bucket


@pytest.fixture
def bucket(s3_server):
    s3_server.empty()
    return s3_server
