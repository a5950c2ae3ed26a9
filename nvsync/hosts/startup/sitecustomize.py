"""Each Python that the program starts imports this first, be it one without nvsync."""

import os
import sys


def _attach() -> None:
    try:
        from nvsync.hosts.intercepting import attach_to_run
    except (ImportError, SyntaxError):
        return
    attach_to_run()


def _import_the_hidden_one() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


_attach()
_import_the_hidden_one()
