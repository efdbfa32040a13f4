import subprocess
import sys

import pytest

from tests.limits import capped


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize("reader", capped.READERS)
def test_what_is_past_a_limit_is_refused_within_a_cap_on_memory_and_time(reader):
    ran = subprocess.run([sys.executable, capped.__file__, reader], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout
