"""Signs each request on standard input again with botocore, and fails unless it came with that very signature.

The argument is the service's name. The credentials and the region are those in the environment.
"""

import json
import os
import re
import sys

from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import EnvProvider  # type: ignore[import-untyped]

credentials = EnvProvider().load()
signer = SigV4Auth(credentials, sys.argv[1], os.environ["AWS_REGION"])
for call in json.load(sys.stdin):
    headers = call["headers"]
    stated = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)", headers.get("authorization", "")
    )
    assert stated, f"the request is not signed: {headers}"
    scope, names, signature = stated[1], stated[2].split(";"), stated[3]
    assert headers.get("x-amz-security-token") == credentials.token, f"the session token is wrong: {headers}"
    # AWS refuses a request that leaves one of these unsigned.
    unsigned = {name for name in headers if name == "host" or name.startswith("x-amz-")} - set(names)
    assert not unsigned, f"the signature leaves out {unsigned}"

    url = f"http://{headers['host']}{call['path']}"
    request = AWSRequest(call["method"], url, {name: headers[name] for name in names}, call["body"].encode())
    request.context["timestamp"] = headers["x-amz-date"]
    # botocore would take this header's word for the body.
    assert headers.get("x-amz-content-sha256") in (None, signer.payload(request)), "the body's stated hash is wrong"
    assert scope == signer.scope(request), f"the scope is {scope}, and not {signer.scope(request)}"
    canonical = signer.canonical_request(request)
    expected = signer.signature(signer.string_to_sign(request, canonical), request)
    assert signature == expected, f"botocore gets another signature, from:\n{canonical}"
