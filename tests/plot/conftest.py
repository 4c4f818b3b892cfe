import pytest


@pytest.fixture(autouse=True)
def pyplot():
    """Render the last figure of a test, and check that no global setting has changed."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    pyplot.close("all")
    settings = dict(pyplot.rcParams)
    yield pyplot
    try:
        for number in pyplot.get_fignums()[-1:]:
            pyplot.figure(number).draw_without_rendering()
    finally:
        pyplot.close("all")
    assert dict(pyplot.rcParams) == settings
