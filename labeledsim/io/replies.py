"""Requests to web servers and S3, whose replies describe the file along with its bytes.

fsspec drops that description, so that learning a file's version would take a second round trip.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

WHOLE = slice(None)
_PARTIAL_CONTENT = 206


class Reply(NamedTuple):
    content: bytes
    info: dict[str, Any]
    """The file's size, ETag and time, under the names that fsspec's ``info`` gives them."""


def speaks(filesystem: Any, protocol: str) -> bool:
    # A cache passes on the attributes of the file system behind it, and must not be bypassed.
    return protocol in type(filesystem).protocol


async def web_reply(web: Any, url: str, span: slice) -> Reply:
    async with await _request(web, "GET", url, _range(span)) as reply:
        web._raise_not_found_for_status(reply, url)
        content = await reply.read()
        # A server may ignore the range, and send the whole file.
        return Reply(content if reply.status == _PARTIAL_CONTENT else content[span], _info(reply))


async def web_info(web: Any, url: str) -> dict[str, Any]:
    """Describe a file. Unlike fsspec's ``info``, this does not take a failure for its absence."""
    async with await _request(web, "HEAD", url, {}) as reply:
        if reply.ok and _info(reply)["size"] is not None:
            return _info(reply)
    async with await _request(web, "GET", url, {}) as reply:  # Not every server answers to HEAD.
        web._raise_not_found_for_status(reply, url)
        return _info(reply)


async def web_headers(web: Any, url: str) -> Any:
    async with await _request(web, "GET", url, {}) as reply:
        return reply.headers


async def s3_reply(s3: Any, path: str, span: slice) -> Reply:
    bucket, key, _ = s3.split_path(path)
    reply = await s3._call_s3("get_object", Bucket=bucket, Key=key, **s3.req_kw, **_range(span))
    try:
        content = await reply["Body"].read()
    except Exception:  # The connection broke. s3fs knows which errors are worth another try.
        return Reply((await s3._cat_file(path, start=span.start or 0, end=span.stop)), {})
    finally:
        reply["Body"].close()
    size = _size(reply.get("ContentRange"), reply["ContentLength"])
    return Reply(content, {"size": size} | {k: reply.get(k) for k in ("ETag", "LastModified")})


async def _request(web: Any, method: str, url: str, headers: Mapping[str, str]) -> Any:
    session, options = await web.set_session(), dict(web.kwargs)
    # A server that compresses its reply also changes the size and the ETag.
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
    return session.request(method, web.encode_url(url), **options)


def _range(span: slice) -> dict[str, str]:
    """Ask for the whole file, its last bytes, or those between two offsets."""
    if span == WHOLE:
        return {}
    return {"Range": f"bytes={span.start}" + ("" if span.start < 0 else f"-{span.stop - 1}")}


def _info(reply: Any) -> dict[str, Any]:
    headers = reply.headers
    size = _size(headers.get("Content-Range"), headers.get("Content-Length"))
    compressed = headers.get("Content-Encoding", "") not in ("", "identity")
    marks = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
    return {"size": None if compressed else size} | marks


def _size(content_range: str | None, length: str | int | None) -> int | None:
    size = content_range.rpartition("/")[2] if content_range else str(length)
    return int(size) if size.isdigit() else None
