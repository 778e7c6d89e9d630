"""The window's own process: shows the (title, image) pairs that its parent pipes in."""

import os
import pickle
import queue
import sys
import threading

import cv2
from cv2.typing import MatLike

_QUIT_KEYS = (ord("q"), 27)


def _receive(pictures: queue.Queue[tuple[str, MatLike]]) -> None:
    try:
        while True:
            pictures.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)  # the parent has gone


def main() -> None:
    cv2.namedWindow("yolo-edge")  # fails here where there is no display to be had
    cv2.destroyAllWindows()
    print("ready", flush=True)
    pictures: queue.Queue[tuple[str, MatLike]] = queue.Queue(1)
    threading.Thread(target=_receive, args=(pictures,), daemon=True).start()
    titles: set[str] = set()
    # waitKey comes first: it is where a window closes, and imshow would open it again.
    while cv2.waitKey(1) not in _QUIT_KEYS and all(map(_is_open, titles)):
        try:
            source, image = pictures.get(timeout=0.03)
        except queue.Empty:
            continue
        if (title := f"yolo-edge: {source}") not in titles:
            titles.add(title)
            cv2.namedWindow(title, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)
            if not _is_open(title):  # Qt also handles events while it makes a window
                break
        cv2.imshow(title, image)
    os._exit(0)  # a normal exit would wait for the thread that is reading


def _is_open(title: str) -> bool:
    # Qt first hides a closed window. GTK, as on JetPack, answers -1 to both once it is closed,
    # and to the first always.
    try:
        hidden = cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) == 0
        return not hidden and cv2.getWindowProperty(title, cv2.WND_PROP_AUTOSIZE) >= 0
    except cv2.error:
        return False


if __name__ == "__main__":
    main()
