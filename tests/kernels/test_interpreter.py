import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton

from uvlp_kernels import dispatch


@pytest.mark.skipif(
    triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0",
    reason="Triton 3.6's interpreter cannot run a loop under NumPy 2.4",
)
@pytest.mark.skipif(dispatch.INTERPRETED, reason="already under the interpreter")
def test_this_folder_passes_with_the_kernels_interpreted(request):
    """Triton reads TRITON_INTERPRET on import, so the kernels need a process of their own."""
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "-m", "not gpu", Path(__file__).parent]
    result = subprocess.run(
        [*command, "-p", "no:cacheprovider"],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Triton is not in use" not in result.stdout
