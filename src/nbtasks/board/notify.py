"""Tell a person that they are needed, through the Apprise URLs in NBTASKS_NOTIFY.

The process that made the change leaves a file in an outbox, so each notice exists once. A detached
process sends all that it finds there as one message. So no work waits for a service, nor for
importing Apprise, and a hook or a script may end at once.
"""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nbtasks.board.author import TASK_FILE
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.system import native
from nbtasks.core.errors import describe_error, missing_extra
from nbtasks.core.files import atomic_write
from nbtasks.core.secrets import mask_secrets
from nbtasks.core.text import one_line

LONG_SECONDS = 60.0

# A burst goes on while notices come closer together than the first, for at most the second.
_QUIET_SECONDS, _BURST_SECONDS = 0.3, 5.0
# After this long, a sender that has not begun to send is taken to be dead.
_SENDER_SECONDS = 30.0
# The waits before each try to send a message.
_TRIES_AFTER_SECONDS = (0, 5, 60)
_STALE_SECONDS = 3600.0
_MOST_LINES = 10
_SENDER, _FAILURE, _NOTICE = "sender", "failure", ".notice"
_SEND = "from nbtasks.board.notify import send_outbox; send_outbox()"


def urls() -> list[str]:
    return os.environ.get("NBTASKS_NOTIFY", "").split()


def new_requests(store: Store, first_id: int) -> list[str]:
    """A notice for each open request of an agent from this id on. It never quotes the request."""
    if supervision.next_request_id(store) == first_id:
        return []
    return [
        f"Needs you ({request.kind}): {_subject(store.get(request.task_id or ''))}"
        for request in supervision.open_requests(store)
        if request.id >= first_id and request.kind != "edit" and request.asked_by != TASK_FILE.actor
    ]


def job_ended(record: Record | None, exit_code: int | None) -> str:
    said = "Job failed" if exit_code else "Job ended"
    return f"{said}: {_subject(record)}" if record else said


def _subject(record: Record | None) -> str:
    if record is None:
        return "an agent with no task"
    # An item's subject is made from the item.
    text = f"an item of {record.item.function}" if record.item else record.task.subject
    return one_line(mask_secrets(text), 120)


@contextmanager
def long_map(function: object) -> Iterator[None]:
    """Post a notice when the block ends, if it took long."""
    started, ending = time.monotonic(), "stopped"
    try:
        yield
        ending = "ended"
    finally:
        if time.monotonic() - started > LONG_SECONDS:
            name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
            post([f"Map {ending}: {one_line(mask_secrets(name), 120)}"])


def post(notices: Iterable[str]) -> None:
    """Have these sent. It never raises, and returns at once."""
    if not urls() or not (text := "\n".join(notices)):
        return
    outbox = _outbox()
    try:
        outbox.mkdir(0o700, parents=True, exist_ok=True)
        path = outbox / f"{time.time_ns()}-{os.urandom(4).hex()}{_NOTICE}"
        with atomic_write(path, private=True, durable=False) as file:
            file.write(text.encode())
        with suppress(FileNotFoundError):
            if abs(time.time() - (outbox / _SENDER).stat().st_mtime) > _SENDER_SECONDS:
                (outbox / _SENDER).unlink()
        with suppress(FileExistsError):  # Then a sender is about to look.
            (outbox / _SENDER).touch(exist_ok=False)
            _start_sender()
    except (OSError, RuntimeError) as error:
        _record_failure(outbox, describe_error(error))


def _outbox() -> Path:
    """One for each set of URLs, which may hold passwords and are never saved."""
    import hashlib

    from platformdirs import user_state_dir

    digest = hashlib.sha256(" ".join(urls()).encode(errors="replace")).hexdigest()
    return Path(user_state_dir("nbtasks", appauthor=False), "notify", digest[:16])


def _start_sender() -> None:
    import subprocess

    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    options: dict[str, Any] = quiet | native.own_group()
    process = subprocess.Popen([sys.executable, "-P", "-c", _SEND], **options)
    threading.Thread(target=process.wait, name="nbtasks-notify", daemon=True).start()


def send_outbox() -> None:
    """The sender's whole work."""
    native.leave_parent()
    outbox = _outbox()
    try:
        try:
            import apprise
        except ImportError:
            raise missing_extra("NBTASKS_NOTIFY", "notify") from None
        services = {number: apprise.Apprise(url) for number, url in enumerate(urls(), 1)}
        _wait_for_quiet(outbox)
    except Exception as error:
        _take_notices(outbox)
        _record_failure(outbox, one_line(str(error)))
        return
    if not (notices := _take_notices(outbox)):
        return
    counted = [f"{text} ({n} times)" if n > 1 else text for text, n in Counter(notices).items()]
    if more := counted[_MOST_LINES:]:
        counted[_MOST_LINES:] = [f"And {len(more)} more."]

    def send(number: int) -> str | None:
        if not (service := services[number]):
            return f"URL {number} is not one that Apprise knows."
        is_sent = service.notify("\n".join(counted), "nbtasks", body_format="text")
        return None if is_sent else f"URL {number} ({service[0].service_name}) did not take it."

    from concurrent.futures import ThreadPoolExecutor

    for seconds in _TRIES_AFTER_SECONDS:
        time.sleep(seconds)
        with ThreadPoolExecutor(len(services)) as pool:  # A dead service holds up no other.
            failures = {
                n: why for n, why in zip(services, pool.map(send, services), strict=True) if why
            }
        if not failures:
            (outbox / _FAILURE).unlink(missing_ok=True)
            return
        _record_failure(outbox, " ".join(failures.values()))
        services = {number: services[number] for number in failures}


def _wait_for_quiet(outbox: Path) -> None:
    deadline = time.monotonic() + _BURST_SECONDS
    while time.monotonic() < deadline and time.time() - outbox.stat().st_mtime < _QUIET_SECONDS:
        time.sleep(0.02)


def _take_notices(outbox: Path) -> list[str]:
    (outbox / _SENDER).unlink(missing_ok=True)  # First, so that a later notice starts a new one.
    notices = []
    for path in sorted(outbox.glob(f"*{_NOTICE}")):
        with suppress(OSError):  # Another sender took it.
            text, age = path.read_text("utf-8"), time.time() - path.stat().st_mtime
            path.unlink()
            notices += text.split("\n") if age < _STALE_SECONDS else []
    return notices


def _record_failure(outbox: Path, why: str) -> None:
    with suppress(OSError), atomic_write(outbox / _FAILURE, private=True, durable=False) as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M')}: {why}".encode(errors="replace"))


def unknown_urls() -> list[str]:
    """The numbers of the URLs to which nothing could ever be sent."""
    import apprise

    return [str(number) for number, url in enumerate(urls(), 1) if not apprise.Apprise(url)]


def last_failure() -> str | None:
    """Why the latest message to these URLs was not sent, if it was not."""
    with suppress(OSError):
        return (_outbox() / _FAILURE).read_text("utf-8")
    return None
