import sys

import pytest

from hopline.config.model import ModelSettings
from hopline.errors import InputError
from hopline.train.heads.registry import list_head_packages, resolve_head_options
from tests.support.custom_head import Bilinear


def test_head_defined_in_main_raises(monkeypatch):
    head_class = type("NotebookHead", (Bilinear,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "NotebookHead", head_class, raising=False)
    with pytest.raises(InputError, match=r"__main__:NotebookHead is defined in __main__.*move the class to a module"):
        resolve_head_options(ModelSettings(head="__main__:NotebookHead"))


def test_reexported_head_needs_both_of_its_packages(tmp_path, monkeypatch):
    (tmp_path / "exported_heads.py").write_text("from tests.support.custom_head import Bilinear")
    monkeypatch.syspath_prepend(tmp_path)
    assert list_head_packages(ModelSettings(head="exported_heads:Bilinear")) == ["exported_heads", "tests"]
