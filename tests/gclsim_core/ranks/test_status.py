import sys
import threading
import weakref

import numpy as np

from gclsim_core.garbage import without_garbage_collection
from gclsim_core.ranks.status import user_line


def test_a_thread_finds_its_own_line_and_keeps_none_of_its_arrays():
    def call():
        array = np.ones(3)
        return user_line(threading.get_ident()), sys._getframe().f_lineno, weakref.ref(array)

    with without_garbage_collection():
        line, number, array = call()
        assert array() is None
    assert line == f"test_status.py:{number}"
