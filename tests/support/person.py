"""Someone at the panel, who answers each request."""

import threading
from contextlib import contextmanager


@contextmanager
def answering(board, answer):
    """`answer` is text, or a function of the request. Gives the list of what was asked."""
    asked, over = [], threading.Event()

    def watch():
        while not over.wait(0.02):
            for request in board.inbox()[:1]:
                asked.append(request.text)
                board.answer(request, answer(request) if callable(answer) else answer)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield asked
    finally:
        over.set()
        thread.join()
