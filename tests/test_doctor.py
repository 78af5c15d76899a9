import pytest

from uvlp import doctor
from uvlp.cli.main import main


def test_a_library_that_cannot_load_is_named_with_its_cure(tmp_path, monkeypatch, capsys):
    (tmp_path / "ffcv.py").write_text("raise ImportError('libopencv_core.so: no such file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(doctor, "_CHECKS", {key: doctor._CHECKS[key] for key in ("ffcv", "device")})
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    failed, cure, passed = capsys.readouterr().out.splitlines()
    assert failed.split()[:2] == ["FAILED", "ffcv"] and "libopencv_core.so" in failed
    assert "libopencv-dev" in cure
    assert passed.split()[:2] == ["ok", "device"]
