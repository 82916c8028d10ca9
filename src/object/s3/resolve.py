"""Prints the AWS credentials and settings as one line of credential_process JSON.

The library holds this text, and runs it as `python - REGION FIND_ENDPOINT SECONDS`. A failure is
{"Error": text}.
"""

# ruff: noqa: E402
import sys

# A script on standard input would import from the working directory.
while "" in sys.path:
    sys.path.remove("")

import json
import os
import signal
from typing import Any

# Other errors may quote a file, a server or a credential_process, and so a secret.
SAFE_ERRORS = {
    "ConfigNotFound",
    "ConfigParseError",
    "ConnectTimeoutError",
    "InfiniteLoopConfigError",
    "InvalidConfigError",
    "InvalidRegionError",
    "MissingDependencyException",
    "NoRegionError",
    "PartialCredentialsError",
    "ProfileNotFound",
    "SSOTokenLoadError",
    "UnauthorizedSSOTokenError",
    "UnknownCredentialError",
}


def resolve(region: str, find_endpoint: bool) -> dict[str, Any]:
    import botocore.session

    session = botocore.session.Session()
    # botocore alone, of the AWS SDKs, does not read AWS_REGION.
    if region := region or os.environ.get("AWS_REGION", ""):
        session.set_config_variable("region", region)
    credentials = session.get_credentials()
    if credentials is None:
        return {"Error": "there are none in the environment, the AWS profile or a role"}
    keys = credentials.get_frozen_credentials()
    region = session.get_config_variable("region") or "us-east-1"
    answer = {
        "Version": 1,
        "AccessKeyId": keys.access_key,
        "SecretAccessKey": keys.secret_key,
        "SessionToken": keys.token or "",
        "Region": region,
        "CaBundle": session.get_config_variable("ca_bundle") or "",
        "AddressingStyle": (session.get_config_variable("s3") or {}).get("addressing_style", ""),
    }
    # botocore has no public name for this. Without it, keys are renewed once they are refused.
    if expiry := getattr(credentials, "_expiry_time", None):
        from datetime import timezone

        answer["Expiration"] = f"{expiry.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    if find_endpoint:
        answer["Endpoint"] = session.create_client("s3", region).meta.endpoint_url
    return answer


def explain(error: Exception) -> str:
    kind = type(error).__name__
    if isinstance(error, ModuleNotFoundError) and error.name == "botocore":
        return f"{sys.executable} has no botocore; install kvtier's s3 extra: pip install '.[s3]'"
    if kind in SAFE_ERRORS or (isinstance(error, OSError) and error.filename):
        return str(error)
    if operation := getattr(error, "operation_name", None):
        return f"{operation} answered {getattr(error, 'response', {}).get('Error', {}).get('Code')}"
    provider = getattr(error, "kwargs", {}).get("provider", "botocore")
    return f"{provider} failed with {kind}; `aws sts get-caller-identity` shows the details"


def main() -> None:
    region, find_endpoint, seconds = sys.argv[1:]
    # The parent may die before it can end a credential_process that hangs.
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(os.getpid(), signal.SIGKILL))
    signal.alarm(int(seconds))
    try:
        answer = resolve(region, find_endpoint == "1")
    except Exception as error:
        answer = {"Error": explain(error)}
    os.write(1, b"\n" + os.fsencode(json.dumps(answer, ensure_ascii=False)))
    os._exit(0)  # The parent is waiting, and there is nothing to tear down.


main()
