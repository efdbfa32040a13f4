"""Bytes in S3, by key."""

from collections.abc import Container

from botocore.exceptions import ClientError

from onceflow.aws.clients import Clients
from onceflow.errors import OnceflowError


class Blobs:
    def __init__(self, clients: Clients, bucket: str) -> None:
        self._clients = clients
        self.bucket = bucket

    def put(self, key: str, data: bytes) -> None:
        self._clients.s3.put_object(Bucket=self.bucket, Key=key, Body=data)

    def get(self, key: str) -> bytes | None:
        """None if there is no such key. S3 tells that only to a caller with `s3:ListBucket`; others get a denial."""
        try:
            return self._clients.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") == "NoSuchKey":
                return None
            raise

    def delete(self, key: str) -> None:
        self._clients.s3.delete_object(Bucket=self.bucket, Key=key)

    def delete_prefix(self, prefix: str, keep: Container[str] = ()) -> None:
        s3 = self._clients.s3
        # A page holds at most 1,000 keys, which is also the most that one delete takes.
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix):
            if not (found := [blob for blob in page.get("Contents", []) if blob["Key"] not in keep]):
                continue
            reply = s3.delete_objects(
                Bucket=self.bucket, Delete={"Objects": [{"Key": blob["Key"]} for blob in found], "Quiet": True}
            )
            if errors := reply.get("Errors"):
                raise OnceflowError(
                    f"S3 did not delete {len(errors)} objects under {prefix!r}; "
                    f"for {errors[0].get('Key')!r} it said {errors[0].get('Code')}"
                )
