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
            figure = pyplot.figure(number)
            figure.set_layout_engine("none")  # It is slow, and the tests of labels cover it.
            figure.draw_without_rendering()
    finally:
        pyplot.close("all")
    assert dict(pyplot.rcParams) == settings


@pytest.fixture
def bare():
    """Make axes that pyplot does not know, and that are therefore not rendered, which is slow."""
    from matplotlib.figure import Figure

    return lambda: Figure().add_subplot()
