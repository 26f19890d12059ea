import pytest

from nbtasks import Board
from tests.support.kernel import Kernel


@pytest.fixture(scope="module")
def running_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def kernel(running_kernel, project):
    """A shared kernel, with no variables and the extension newly loaded in this test's project."""
    running_kernel.run(f"import os; os.chdir({str(project)!r})\n%reset -f\n%reload_ext nbtasks")
    return running_kernel


@pytest.fixture
def board(project):
    return Board(project)
