import pytest

from .measure import Workbench


def pytest_addoption(parser):
    parser.addoption("--scale", type=float, default=1.0, help="shrink every shape by this factor")
    parser.addoption("--full", action="store_true", help="sweep: also run the very slow solves")


@pytest.fixture(scope="session")
def workbench(request):
    return Workbench(request.config.getoption("--scale"), request.config.getoption("--full"))
