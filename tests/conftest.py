import signal

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("agg")
# A shell starts its background jobs with Ctrl-C ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
