"""HTTP transfers that resume after a timeout, a closed connection or the end of the process."""

import logging
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from ssl import SSLError
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential
from tqdm import tqdm

TIMEOUT_SECONDS = 30
INITIAL_BACKOFF_SECONDS = 1.0
MAX_ATTEMPTS_WITHOUT_PROGRESS = 5
CHUNK_BYTES = 1 << 20

log = logging.getLogger(__name__)


def resume_transfer(url: str, path: Path) -> None:
    """Extend `path` to the full contents of `url`. On failure, `path` keeps every byte received."""
    path.touch()
    retrying = Retrying(
        retry=retry_if_exception(_is_transient),
        stop=stop_after_attempt(MAX_ATTEMPTS_WITHOUT_PROGRESS),
        wait=wait_exponential(multiplier=INITIAL_BACKOFF_SECONDS),
        before_sleep=_log_retry,
        reraise=True,
    )
    while not retrying(_attempt_transfer, url, path):
        log.info("Resuming %s at byte %d.", url, path.stat().st_size)


def _attempt_transfer(url: str, path: Path) -> bool:
    """Return whether the transfer is complete. A transient error is raised only if `path` did not grow."""
    offset = path.stat().st_size
    try:
        _request_range(url, path, offset)
    except HTTPError as error:
        error.close()
        if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # no bytes follow `offset`
            raise
    except (OSError, HTTPException) as error:
        if _is_transient(error) and path.stat().st_size > offset:
            return False
        raise
    return True


def _request_range(url: str, path: Path, offset: int) -> None:
    headers = {"User-Agent": "uq-bench"} | ({"Range": f"bytes={offset}-"} if offset else {})
    with (
        urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS) as response,
        path.open("r+b") as file,
    ):
        # A server without range support sends the whole file, which overwrites the existing prefix.
        start = file.seek(offset if response.status == HTTPStatus.PARTIAL_CONTENT else 0)
        total = response.length and start + response.length
        with tqdm(desc=path.stem, total=total, initial=start, unit="B", unit_scale=True, disable=None) as bar:
            while chunk := response.read1(CHUNK_BYTES):  # read() discards its buffer on a timeout
                bar.update(file.write(chunk))
        if response.length:
            raise ConnectionError(f"the connection closed with {response.length} bytes remaining")


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return isinstance(error, URLError | HTTPException | ConnectionError | TimeoutError | SSLError)


def _log_retry(state: RetryCallState) -> None:
    error = state.outcome and state.outcome.exception()
    log.warning("Request for %s failed (%s). Retrying in %g s.", state.args[0], error, state.upcoming_sleep)
